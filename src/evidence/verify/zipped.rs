//! Opens a bundle that comes as a zip file, as CI services hand artifacts out.

use std::error::Error;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use zip::ZipArchive;

use crate::evidence::bundle::layout::{EVIDENCE, MACOS_ATTRIBUTES, SUMS, has_entry};

const MAX_ENTRIES: usize = 2000;
const MAX_DEPTH: usize = 16;
/// Of the zip file, and of all that it holds once unpacked.
const MAX_BYTES: u64 = 512 << 20;

/// A bundle's folder. One that was unpacked is deleted with this value.
pub struct OpenedBundle {
    pub dir: PathBuf,
    _unpacked: Option<TempDir>,
}

impl OpenedBundle {
    /// Any file is taken for a zip file, whatever its name.
    pub fn at(path: &Path, temp_dir: &Path) -> Result<Self, String> {
        if !path.is_file() {
            return Ok(Self { dir: path.to_owned(), _unpacked: None });
        }
        Self::unpacked(path, temp_dir).map_err(|cause| {
            format!("cannot use {} as a zipped bundle: {cause}; give the folder that --export named", path.display())
        })
    }

    fn unpacked(path: &Path, temp_dir: &Path) -> Result<Self, Box<dyn Error>> {
        // A bundle may hold a conversation, which other users of the machine must not read.
        let scratch = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(temp_dir)?;
        unpack(File::open(path)?, scratch.path())?;
        Ok(Self { dir: bundle_below(scratch.path().to_owned())?, _unpacked: Some(scratch) })
    }
}

fn unpack(file: File, into: &Path) -> Result<(), Box<dyn Error>> {
    let too_large = || format!("it passes the limit of {} MiB", MAX_BYTES >> 20).into();
    if file.metadata()?.len() > MAX_BYTES {
        return Err(too_large());
    }
    let mut archive = ZipArchive::new(BufReader::new(file))?;
    if archive.len() > MAX_ENTRIES {
        return Err(format!("it has more than {MAX_ENTRIES} entries").into());
    }
    // Another tool might unpack the copy that was not checked.
    if archive.has_duplicate_names() {
        return Err("it holds two files of one name".into());
    }
    let mut bytes_left = MAX_BYTES;
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let shown = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let name = entry.enclosed_name().filter(|name| name.components().count() <= MAX_DEPTH);
        let name = name.ok_or_else(|| format!("{shown} leaves the bundle, or is over {MAX_DEPTH} folders deep"))?;
        let place = into.join(&name);
        if name.starts_with(MACOS_ATTRIBUTES) {
            continue;
        } else if entry.is_symlink() {
            return Err(format!("{shown} is a symbolic link").into());
        } else if entry.is_dir() {
            fs::create_dir_all(&place)?;
        } else if entry.size() > bytes_left {
            return Err(too_large());
        } else {
            fs::create_dir_all(place.parent().unwrap_or(into))?;
            // The size that an entry declares may be false.
            let written =
                File::create_new(&place).and_then(|mut to| io::copy(&mut entry.take(bytes_left + 1), &mut to));
            let written = written.map_err(|cause| format!("{shown}: {cause}"))?;
            bytes_left = bytes_left.checked_sub(written).ok_or_else(too_large)?;
        }
    }
    Ok(())
}

/// Descends through folders that hold nothing but one folder.
fn bundle_below(dir: PathBuf) -> Result<PathBuf, Box<dyn Error>> {
    if has_entry(&dir, EVIDENCE) || has_entry(&dir, SUMS) {
        return Ok(dir);
    }
    match &fs::read_dir(dir)?.collect::<Result<Vec<_>, _>>()?[..] {
        [only] if only.path().is_dir() => bundle_below(only.path()),
        _ => Err("it holds no bundle, or more than the bundle".into()),
    }
}
