//! Finds evidence folders at any depth.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::{FleetError, Omitted};
use crate::evidence::bundle::layout::{EVIDENCE, JOURNAL_DIR, MACOS_ATTRIBUTES, REPORT, SIGNATURE, SUMS, has_entry};

const ARCHIVES: [&str; 8] = ["zip", "tar", "tgz", "gz", "bz2", "xz", "zst", "7z"];

#[derive(Default)]
pub struct Discovered {
    pub folders: BTreeSet<PathBuf>,
    pub unreadable: Vec<Omitted>,
    pub unopened: Vec<Omitted>,
}

pub fn below(roots: &[PathBuf]) -> Result<Discovered, FleetError> {
    let mut found = Discovered::default();
    for root in roots {
        fs::read_dir(root).map_err(|cause| FleetError::Search { path: root.clone(), cause })?;
        let mut is_empty = true;
        let mut walk = WalkBuilder::new(root);
        for entry in walk.standard_filters(false).filter_entry(|entry| entry.file_name() != MACOS_ATTRIBUTES).build() {
            match entry {
                Err(cause) => found.unreadable.push(Omitted::new(root, cause)),
                Ok(entry) if entry.depth() > 0 && entry.path_is_symlink() => {
                    found.unopened.push(Omitted::new(entry.path(), "a symbolic link, which is not followed"));
                }
                Ok(entry) if entry.file_type().is_some_and(|kind| !kind.is_file()) && is_evidence(entry.path()) => {
                    is_empty = false;
                    found.folders.insert(entry.into_path());
                }
                Ok(entry) if is_archive(entry.path()) => {
                    found.unopened.push(Omitted::new(entry.path(), "an archive, which is not opened; unpack it"));
                }
                Ok(_) => {}
            }
        }
        if is_empty {
            return Err(FleetError::Empty(root.clone()));
        }
    }
    Ok(found)
}

/// A bundle that has lost files must be found too, so that it fails.
fn is_evidence(dir: &Path) -> bool {
    let has = |name| has_entry(dir, name);
    let signs = [has(SUMS) || has(SIGNATURE), has(REPORT), has(JOURNAL_DIR), dir.ends_with(EVIDENCE)];
    signs.into_iter().filter(|sign| *sign).count() >= 2
}

fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|its| ARCHIVES.iter().any(|known| its.eq_ignore_ascii_case(known))) && path.is_file()
}
