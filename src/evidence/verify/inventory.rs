//! Reads a bundle that nobody has vouched for yet. Names come from the folder, never from a file inside it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::evidence::bundle::attachments::{ATTACHMENTS, PATCH};
use crate::evidence::bundle::layout::{
    BundleFiles, EVIDENCE, EvidenceFiles, JOURNAL_DIR, PAGE, REPORT, SUMS, has_entry,
};

const MAX_ENTRIES: usize = 1000;
const MAX_BYTES: u64 = 256 << 20;

/// The files of `evidence/`, each read once, so that every check sees the same bytes.
pub struct Inventory {
    pub files: EvidenceFiles,
    /// The names of files that macOS added. They are no part of `files`.
    pub litter: Vec<String>,
    /// The folder that holds the answer and the transcript; none for an evidence folder under another name.
    pub beside: Option<PathBuf>,
}

impl Inventory {
    /// `dir` is a bundle or its evidence folder.
    pub fn read(dir: &Path) -> Result<Self, String> {
        let dir = dir.canonicalize().map_err(|cause| format!("cannot open {}: {cause}", dir.display()))?;
        let has = |name: &str| has_entry(&dir, name);
        // An evidence folder stays one when a second bundle is added inside it.
        let is_evidence = if dir.ends_with(EVIDENCE) {
            !has(EVIDENCE) || [SUMS, REPORT, PAGE, JOURNAL_DIR].into_iter().any(has)
        } else {
            has(SUMS) && (!has(EVIDENCE) || has(REPORT) && has(JOURNAL_DIR))
        };
        if !is_evidence && !has(EVIDENCE) {
            return Err(format!("{} holds no bundle; give the folder that --export named", dir.display()));
        }
        let evidence = if is_evidence { dir } else { dir.join(EVIDENCE) };
        let beside = evidence.parent().filter(|_| evidence.ends_with(EVIDENCE)).map(Path::to_owned);
        if evidence.is_symlink() {
            return Err(format!("{EVIDENCE} is a symbolic link"));
        }
        let mut files = read_tree(&evidence)?;
        if files.get(SUMS).is_some_and(|sums| sums.ends_with(b"\r\n")) {
            return Err(format!(
                "{SUMS} has CRLF line ends, so the bundle was converted as text; copy it again byte for byte (in \
                 git, mark it -text)"
            ));
        }
        let litter = files.extract_if(.., |name, bytes| is_litter(name, bytes)).map(|(name, _)| name).collect();
        Ok(Self { files, litter, beside })
    }
}

/// The files that the checks would read, for a copy elsewhere.
pub fn read_files(dir: &Path) -> Result<BundleFiles, String> {
    let Inventory { files, beside, .. } = Inventory::read(dir)?;
    let mut files: BundleFiles = files.into_iter().map(|(name, bytes)| (format!("{EVIDENCE}/{name}"), bytes)).collect();
    for name in ATTACHMENTS.iter().map(|attachment| attachment.name) {
        if let Some(dir) = beside.as_ref().filter(|dir| has_entry(dir, name)) {
            let bytes = open_regular(&dir.join(name)).and_then(read_whole);
            files.insert(name.to_owned(), bytes.map_err(|cause| format!("{name}: {cause}"))?);
        }
    }
    Ok(files)
}

/// The patch in a bundle, or beside an evidence folder. The caller compares it with the signed digest.
pub fn read_patch(dir: &Path) -> io::Result<Vec<u8>> {
    let dir = dir.canonicalize()?;
    let bundle = dir.parent().filter(|_| dir.ends_with(EVIDENCE) && has_entry(&dir, SUMS)).unwrap_or(&dir);
    read_whole(open_regular(&bundle.join(PATCH))?)
}

/// The Finder writes `.DS_Store` into a folder that it shows, and `tar` on macOS adds `._NAME` for a file's attributes.
fn is_litter(path: &str, bytes: &[u8]) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name == ".DS_Store" && bytes.starts_with(b"\0\0\0\x01Bud1")
        || name.starts_with("._") && bytes.starts_with(b"\0\x05\x16\x07")
}

fn read_tree(root: &Path) -> Result<EvidenceFiles, String> {
    let (mut files, mut bytes_left) = (EvidenceFiles::new(), MAX_BYTES);
    let mut folders = vec![String::new()];
    let mut entries = 0;
    while let Some(prefix) = folders.pop() {
        let unreadable = |cause| format!("cannot list {EVIDENCE}/{prefix}: {cause}");
        let before = entries;
        for entry in fs::read_dir(root.join(&prefix)).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let name = format!("{prefix}{}", entry.file_name().display());
            entries += 1;
            if entries > MAX_ENTRIES {
                return Err(format!("{EVIDENCE} has more than {MAX_ENTRIES} entries"));
            }
            if entry.file_type().map_err(unreadable)?.is_dir() {
                folders.push(format!("{name}/"));
            } else {
                let bytes = open_regular(&entry.path())
                    .and_then(|file| read_within(file, bytes_left))
                    .map_err(|cause| format!("{name}: {cause}"))?;
                bytes_left -= bytes.len() as u64;
                files.insert(name, bytes);
            }
        }
        if entries == before {
            return Err(format!("{EVIDENCE}/{prefix} is an empty folder"));
        }
    }
    Ok(files)
}

/// Follows no link, and does not wait on a pipe.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let kind = path.symlink_metadata()?.file_type();
    if !kind.is_file() {
        return Err(io::Error::other(if kind.is_symlink() { "is a symbolic link" } else { "is not a regular file" }));
    }
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

pub fn read_whole(file: File) -> io::Result<Vec<u8>> {
    read_within(file, MAX_BYTES)
}

fn read_within(file: File, bytes_left: u64) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    if size > bytes_left {
        return Err(io::Error::other(format!("passes the limit of {} MiB", MAX_BYTES >> 20)));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}
