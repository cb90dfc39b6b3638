//! Writes and signs the fleet report. Its files grow with the number of runs, so none is held in memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use askama::Template;
use sha2::{Digest, Sha256};

use super::page::FleetPage;
use super::{Fleet, FleetError, tables};
use crate::evidence::bundle::attestation;
use crate::evidence::bundle::fleet_attestation::FleetFacts;
use crate::evidence::bundle::layout::{
    ATTESTATION, EVIDENCE, FLEET_KIND, PAGE, REPORT, TIMESTAMP, has_entry, signed_digests,
};
use crate::evidence::signing::SigningKey;

pub fn check_vacant(out: &Path) -> Result<(), FleetError> {
    if has_entry(out, EVIDENCE) { Err(FleetError::Exists(out.join(EVIDENCE))) } else { Ok(()) }
}

/// `stamp` gets the attestation, and gives an authority's reply for it if there is one.
pub fn write(
    fleet: &Fleet,
    out: &Path,
    key: &SigningKey,
    stamp: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
) -> Result<(), FleetError> {
    let write = || {
        let mut folder = Folder { dir: out.join(EVIDENCE), digests: BTreeMap::new() };
        fs::create_dir_all(out)?;
        // Fails if another export got there first.
        fs::create_dir(&folder.dir)?;
        render(fleet, &mut folder)?;

        let facts = FleetFacts::read(BufReader::new(File::open(folder.dir.join(REPORT))?)).map_err(io::Error::other)?;
        let attestation = attestation::signed(&facts.statement(&folder.digests), key)?;
        folder.add(ATTESTATION, |file| file.write_all(&attestation))?;
        if let Some(reply) = stamp(&attestation) {
            folder.add(TIMESTAMP, |file| file.write_all(&reply))?;
        }
        let comment = format!("{FLEET_KIND} runs={} failed={}", fleet.runs.total, fleet.failed.len());
        let list = signed_digests(&folder.digests, key, &comment);
        list.into_iter().try_for_each(|(name, bytes)| fs::write(folder.dir.join(name), bytes))
    };
    write().map_err(|cause| FleetError::Write { path: out.to_owned(), cause })
}

fn render(fleet: &Fleet, folder: &mut Folder) -> io::Result<()> {
    folder.add(REPORT, |file| {
        serde_json::to_writer_pretty(&mut *file, fleet)?;
        file.write_all(b"\n")
    })?;
    let page = FleetPage { fleet }.render().map_err(io::Error::other)?;
    folder.add(PAGE, |file| file.write_all(page.as_bytes()))?;
    for table in [tables::tokens(fleet), tables::estimates(fleet)] {
        folder.add(table.name, |file| file.write_all(&table.to_csv()?))?;
    }
    folder.add("runs.csv", |file| fleet.run_list.write_csv(file))
}

struct Folder {
    dir: PathBuf,
    digests: BTreeMap<String, String>,
}

impl Folder {
    fn add(&mut self, name: &str, fill: impl FnOnce(&mut BufWriter<HashedFile>) -> io::Result<()>) -> io::Result<()> {
        let mut file = BufWriter::new(HashedFile(File::create_new(self.dir.join(name))?, Sha256::new()));
        fill(&mut file)?;
        let HashedFile(_, hasher) = file.into_inner().map_err(io::IntoInnerError::into_error)?;
        self.digests.insert(name.to_owned(), hex::encode(hasher.finalize()));
        Ok(())
    }
}

struct HashedFile(File, Sha256);

impl Write for HashedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
