//! Holds one bundle to what the ledger says of its run.

use std::path::Path;

use super::history::{Booked, Erased};
use crate::archive::booking::last_run_used;
use crate::evidence::journal::TRANSCRIPT;
use crate::evidence::{ATTACHMENTS, Report};

/// `report` and `journal` are those of the verified bundle in `dir`.
pub fn check(booked: &Booked, dir: &Path, report: &Report, journal: &[u8]) -> Result<(), String> {
    let number = booked.number;
    let run = report.run.as_ref().ok_or("its journal records no run")?;
    if run.run.as_ref().unwrap_or(&report.chain.session) != &booked.run {
        return Err("holds the bundle of another run".to_owned());
    }
    if !run.ledger.as_ref().is_some_and(|place| place.entry == number && place.digest == booked.digest) {
        return Err(format!("does not name entry {number} as it stands: the bundle or the ledger was rewritten"));
    }
    if run.signer.public_key != booked.terms.signer || run.repository() != booked.terms.repository.as_deref() {
        return Err(format!("has another signer or repository than entry {number}"));
    }
    let mut could_spend = report.earlier_runs.iter().filter(|earlier| earlier.provider.is_some() && !earlier.replayed);
    if let Some(earlier) = could_spend.find(|earlier| earlier.ledger.is_none()) {
        let id = earlier.run.as_ref().unwrap_or(&report.chain.session);
        return Err(format!("resumes run {id}, which has no reservation: that run went round the ledger"));
    }
    let Some(settled) = &booked.settled else { return Ok(()) };
    let (head, used) = last_run_used(journal).map_err(|failure| failure.message)?;
    if head != settled.head || used != settled.used {
        return Err(format!("has another journal or other spending than entry {} settled", settled.number));
    }
    // The bundle's signature pins what these files hold, but allows for their erasure.
    let size = |name: &str| dir.join(name).symlink_metadata().ok().map(|file| file.len());
    let archived = |name: &str| settled.attachments.iter().find(|(its, _)| its == name).map(|(_, size)| *size);
    let is_lost = |name: &&str| match (archived(name), booked.erased) {
        (None, _) | (_, Some(Erased::Wholly)) => false,
        (Some(_), Some(Erased::InPart)) => *name == TRANSCRIPT && size(name).is_none(),
        (archived, None) => size(name) != archived,
    };
    match ATTACHMENTS.iter().map(|file| file.name).find(is_lost) {
        Some(name) => Err(format!("lost all or part of {name}, and the ledger records no erasure")),
        None => Ok(()),
    }
}

/// Why a run that has reserved is not accounted for in full, if it is not.
pub fn gap(booked: &Booked, has_bundle: bool) -> Option<String> {
    let of = booked.terms.repository.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
    let reserved = format!(
        "entry {} reserved {} tokens{of} at {}",
        booked.number,
        booked.grant.tokens,
        booked.at.format("%F %T UTC")
    );
    Some(match (has_bundle, &booked.settled, booked.released) {
        (true, None, None) => format!(
            "its settlement is missing: {reserved}. If no entry was deleted, `counterfoil archive add` settles it"
        ),
        (true, ..) => return None,
        (false, Some(settled), _) => {
            format!("its bundle is missing: {reserved}, and entry {} settled it", settled.number)
        }
        (false, None, Some(entry)) => {
            format!("it was killed and left no bundle: {reserved}, and entry {entry} freed them")
        }
        (false, None, None) => format!("its bundle is missing, so it was killed or is still running: {reserved}"),
    })
}
