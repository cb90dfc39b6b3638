//! Checks a run's bundle, and sums up the checks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};

use super::attachments::{AttachmentStates, Signed};
use super::demands::Demands;
use super::fleet_report::verify_fleet_report;
use super::inventory::{Inventory, open_regular, read_whole};
use super::verification::{Check, CheckName, CheckResult, Summary, Unverified, Verification};
use super::{figures, identity, scope};
use crate::evidence::bundle::attachments::{ATTACHMENTS, PATCH, PinnedBy};
use crate::evidence::bundle::attestation::StoredStatement;
use crate::evidence::bundle::layout::{ATTESTATION, KEYLESS, REPORT};
use crate::evidence::journal::JournalReader;
use crate::evidence::report::Report;
use crate::evidence::signing::{IdentityTrust, ProvenIdentity, PublicKey, Signers, sha256};

/// What the checks read, whether or not they hold.
struct Examined {
    /// Absent if only a newer release understands the journal.
    report: Option<Report>,
    journal: Vec<u8>,
    /// The place and the signed digest of each attachment that has one.
    signed_files: BTreeMap<&'static str, (Option<PathBuf>, String)>,
    attachments: AttachmentStates,
    time_attested: Option<DateTime<Utc>>,
    proven: Option<ProvenIdentity>,
}

/// The checks that have been made, in order.
#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, name: CheckName, result: CheckResult) {
        self.0.push(Check::new(name, result));
    }

    /// For a step without which no further check can be made. Only its failure is listed.
    fn require<T>(&mut self, name: CheckName, step: Result<T, String>) -> Option<T> {
        step.map_err(|problem| self.add(name, Err(problem))).ok()
    }

    /// `None` if there was no such check.
    fn holds(&self, name: CheckName) -> Option<bool> {
        self.0.iter().find(|check| check.name == name).map(|check| check.ok)
    }

    /// A check that fails outranks one that was skipped, so no claim to be newer can hide tampering.
    fn verdict(&self) -> Result<(), Unverified> {
        if let Some(failed) = self.0.iter().find(|check| !check.ok && !check.skipped) {
            return Err(Unverified::Broken(failed.detail.clone()));
        }
        let skipped = self.0.iter().find(|check| check.skipped);
        skipped.map_or(Ok(()), |check| Err(Unverified::NeedsNewer(check.detail.clone())))
    }
}

/// Without `keys` the signer is untrusted, and the rest is still checked.
pub fn verify(dir: &Path, keys: &[PublicKey], demands: &Demands) -> Verification {
    let mut checks = Checks::default();
    let examined = examine(dir, keys, demands, &mut checks);
    if examined.is_none()
        && let Some(verification) = verify_fleet_report(dir, keys, demands)
    {
        return verification;
    }
    let summary = summarise(&checks, examined.as_ref());
    let report = examined.and_then(|examined| examined.report).filter(|_| checks.verdict().is_ok());
    let reason = report.as_ref().and_then(|report| report.outcome.reason);
    let chain = report.as_ref().map(|report| report.chain.clone());
    Verification { ok: report.is_some(), chain, reason, summary, checks: checks.0, report }
}

/// The report and the journal's bytes of a bundle of which every check holds.
pub fn checked(dir: &Path, keys: &[PublicKey]) -> Result<(Report, Vec<u8>), Unverified> {
    sound(dir, keys, &Demands::default()).map(|(report, examined)| (report, examined.journal))
}

/// The same, if one of `signers` signed it and may speak for its repositories and dates.
pub fn checked_by(dir: &Path, signers: &Signers) -> Result<(Report, Vec<u8>), Unverified> {
    let demands = Demands { signers: Some(signers.clone()), ..Demands::default() };
    sound(dir, &signers.keys(), &demands).map(|(report, examined)| (report, examined.journal))
}

/// The same, if a trusted identity signed it. Also gives what its certificate proves.
pub fn checked_as(dir: &Path, trust: &IdentityTrust) -> Result<(Report, Vec<u8>, Option<ProvenIdentity>), Unverified> {
    let demands = Demands { identity: Some(trust.clone()), ..Demands::default() };
    sound(dir, &[], &demands).map(|(report, examined)| (report, examined.journal, examined.proven))
}

/// `None` if the run signed no such file. The error is the name of one that it signed, and that is gone.
pub type SignedFile = Option<Result<Vec<u8>, &'static str>>;

/// The report and these attachments of a bundle of which every check holds.
pub fn checked_with<const N: usize>(
    dir: &Path,
    keys: &[PublicKey],
    signers: Option<&Signers>,
    names: [&'static str; N],
) -> Result<(Report, [SignedFile; N]), Unverified> {
    let (report, examined) = sound(dir, keys, &Demands { signers: signers.cloned(), ..Demands::default() })?;
    let read = |name| {
        let (place, digest) = examined.signed_files.get(name)?;
        let bytes = place.as_deref().and_then(|place| open_regular(place).and_then(read_whole).ok());
        Some(bytes.filter(|bytes| sha256(bytes) == *digest).ok_or(name))
    };
    Ok((report, names.map(read)))
}

fn sound(dir: &Path, keys: &[PublicKey], demands: &Demands) -> Result<(Report, Examined), Unverified> {
    let mut checks = Checks::default();
    let examined = examine(dir, keys, demands, &mut checks);
    checks.verdict()?;
    let sound = examined.and_then(|mut examined| Some((examined.report.take()?, examined)));
    sound.ok_or_else(|| Unverified::Broken("its checks were not finished".to_owned()))
}

fn summarise(checks: &Checks, examined: Option<&Examined>) -> Summary {
    let holds = |name| checks.holds(name) == Some(true);
    let has_ended = examined.and_then(|examined| examined.report.as_ref()?.outcome.reason).is_some();
    let patches =
        [examined.and_then(|examined| examined.attachments.patch_matches()), checks.holds(CheckName::GivenPatch)];
    Summary {
        intact: [CheckName::Files, CheckName::Journal, CheckName::Attestation].into_iter().all(holds),
        signer_trusted: holds(CheckName::Signer)
            && [CheckName::Scope, CheckName::Identity].into_iter().all(|name| checks.holds(name) != Some(false)),
        proven_identity: examined.and_then(|examined| examined.proven.clone()).filter(|_| holds(CheckName::Identity)),
        run_complete: holds(CheckName::Journal) && has_ended,
        figures_recomputed: holds(CheckName::Figures),
        patch_matches: patches.into_iter().flatten().reduce(|one, other| one && other),
        time_attested: examined.and_then(|examined| examined.time_attested).filter(|_| holds(CheckName::Attestation)),
        content: examined.and_then(|examined| examined.attachments.content()),
        needs_newer_version: matches!(checks.verdict(), Err(Unverified::NeedsNewer(_))),
    }
}

/// Makes every check that can be made. `None` if a failure kept it from reaching the last.
fn examine(dir: &Path, keys: &[PublicKey], demands: &Demands, checks: &mut Checks) -> Option<Examined> {
    let mut bundle = checks.require(CheckName::Files, Inventory::read(dir))?;
    let vouched = demands.identity.as_ref().map(|trust| identity::vouch(&bundle, trust));
    let signer = match &vouched {
        Some(Ok((_, key))) => bundle
            .signer(std::slice::from_ref(key))
            .map_err(|_| format!("the list of files is not signed by the key that {KEYLESS} names")),
        Some(Err(problem)) => Err(problem.clone()),
        None if demands.signers.is_some() => bundle.listed_signer(keys),
        None => bundle.signer(keys),
    };
    checks.add(CheckName::Signer, signer.clone().map(|key| format!("signed by {}", key.line())));
    let signer = signer.ok();
    checks.add(CheckName::Files, bundle.listed_files());

    let (journal_name, lines) = checks.require(CheckName::Journal, bundle.journal())?;
    let mut reader = JournalReader::new(lines);
    let computed = match Report::compute(&mut reader) {
        Err(error) if !error.needs_newer() => {
            return checks.require(CheckName::Journal, Err(format!("{journal_name}: {error}")));
        }
        computed => computed.map_err(|unfamiliar| format!("the journal's {unfamiliar}")),
    };
    checks.add(CheckName::Journal, bundle.signed_chain(reader.progress()));

    let stored = checks.require(CheckName::Figures, bundle.stored_report())?;
    let statement = StoredStatement::read(&bundle.files, signer);
    let later_predicate = statement.as_ref().ok().and_then(StoredStatement::later_version);
    // Whatever can be compared is compared first, and a difference fails.
    let (compared, unfamiliar) = match &computed {
        Ok(report) => {
            let in_report = figures::added_by_newer_release(&stored, report).map(|field| format!("{REPORT} {field}"));
            let in_statement = later_predicate.map(|version| format!("{ATTESTATION} has format {version}"));
            (bundle.figures(&stored, report), in_report.or(in_statement))
        }
        Err(unfamiliar) => (figures::check_chain(&stored, reader.progress()), Some(unfamiliar.clone())),
    };
    checks.0.push(match (compared, unfamiliar) {
        (Ok(_), Some(unfamiliar)) => Check::skipped(CheckName::Figures, unfamiliar),
        (compared, _) => Check::new(CheckName::Figures, compared),
    });

    let report = computed.ok();
    let attested = statement.as_ref().map_err(String::clone).and_then(|statement| match &report {
        Some(report) if later_predicate.is_none() => statement.check(report, &bundle.files),
        _ => statement.check_subjects(&reader.progress().session, &bundle.files),
    });
    checks.add(CheckName::Attestation, attested);
    let timestamp = bundle.timestamp(demands.authorities.as_ref());
    let time_attested = timestamp.as_ref().ok().and_then(|(time, _)| *time);
    checks.add(CheckName::Timestamp, timestamp.map(|(_, detail)| detail));
    if let Some((signers, key)) = demands.signers.as_ref().zip(signer) {
        checks.0.push(match &report {
            Some(report) => Check::new(CheckName::Scope, scope::check(signers, key, report, time_attested)),
            None => Check::needing_journal(CheckName::Scope),
        });
    }
    let vouched = vouched.as_ref().and_then(|vouched| vouched.as_ref().ok());
    if let Some((trust, (proven, key))) = demands.identity.as_ref().zip(vouched) {
        checks.0.push(match &report {
            Some(report) => Check::new(CheckName::Identity, identity::check(trust, proven, key, report)),
            None => Check::needing_journal(CheckName::Identity),
        });
    } else if demands.identity.is_none() && bundle.files.contains_key(KEYLESS) {
        checks.add(CheckName::Identity, Ok(identity::ONLY_CLAIMED.to_owned()));
    }
    let proven = vouched.map(|(proven, _)| proven.clone());

    // Where the journal's events cannot be read, the attestation has the same digests.
    let attested_digest = |name| statement.as_ref().ok()?.subject(name);
    let (mut attachments, mut signed_files) = (AttachmentStates::default(), BTreeMap::new());
    for attachment in ATTACHMENTS {
        let digest = match (&attachment.pin, &report) {
            (PinnedBy::DigestInReport, _) => stored["attachments"][attachment.name].as_str(),
            (PinnedBy::DigestInJournal(find), Some(report)) => find(report),
            (PinnedBy::DigestInJournal(_), None) => attested_digest(attachment.name),
            (PinnedBy::LineDigestsInJournal, _) => None,
        };
        let place = bundle.beside.as_ref().map(|dir| dir.join(attachment.name));
        signed_files.extend(digest.map(|digest| (attachment.name, (place, digest.to_owned()))));
        let signed = Signed { digest, transcript_digests: reader.content_digests() };
        checks.add(CheckName::Attachment(attachment.label), attachments.check(&bundle, attachment, &signed));
    }
    let signed_patch = report.as_ref().map_or_else(|| attested_digest(PATCH), Report::patch_sha256);
    checks.0.extend(demands.check(report.as_ref(), signed_patch));

    let journal_name = journal_name.to_owned();
    Some(Examined {
        report,
        journal: bundle.files.remove(&journal_name)?,
        signed_files,
        attachments,
        time_attested,
        proven,
    })
}
