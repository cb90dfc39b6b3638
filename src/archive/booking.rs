//! One run's dealings with the archive: it reserves before its first request, and delivers and settles at its end.

use std::io::BufRead;

use futures_util::future::try_join_all;

use super::grant::Grant;
use super::{Ledger, Store, address, bundles, failure};
use crate::budget::{self, Tariff};
use crate::config::{Allowance, Provider, Settings};
use crate::evidence::BundleFiles;
use crate::evidence::event::{Ceiling, Event, LedgerPlace, Payload};
use crate::evidence::journal::JournalReader;
use crate::evidence::ledger::{Act, Amounts, Reservation, Settlement};
use crate::evidence::signing::SigningKey;
use crate::host::Host;
use crate::outcome::{Ending, Failure, Reason, unusable};

pub struct Booking {
    ledger: Ledger,
    reservation: Reservation,
    grant: Grant,
    /// For the run's journal.
    pub place: LedgerPlace,
}

/// The run that asks for a reservation.
pub struct Applicant<'a> {
    pub run: &'a str,
    pub repository: Option<&'a str>,
    /// What its session has spent already, which counts against its budget but is settled.
    pub earlier: &'a budget::Ledger,
}

impl Booking {
    /// `None` without an archive.
    pub async fn reserve(
        applicant: &Applicant<'_>,
        settings: &Settings,
        host: &Host,
        key: &SigningKey,
    ) -> Result<Option<Self>, Failure> {
        let covering = covering(settings, applicant.repository)?;
        let Some(address) = address(settings, host) else { return Ok(None) };
        let (asked, currency) = (most_spent(settings, applicant.earlier, &covering), currency(settings));
        let mut ledger = Ledger::open(Store::open_to_write(address, host)?).await?;
        let mut decided = None;
        let decide = |standing: &_, at| {
            let allowances: Vec<_> = covering.iter().map(|allowance| allowance.at(at)).collect();
            let grant = Grant::decide(asked, currency.as_deref(), &allowances, standing).map_err(unusable)?;
            let (run, repository) = (applicant.run.to_owned(), applicant.repository.map(str::to_owned));
            let reservation =
                Reservation { run, repository, grant: grant.amounts, currency: currency.clone(), allowances };
            decided = Some((reservation.clone(), grant));
            Ok(Act::Reserve(reservation))
        };
        let link = ledger.append(key, decide).await?;
        Ok(decided.map(|(reservation, grant)| {
            let allowances = covering.iter().map(|allowance| allowance.name.clone()).collect();
            let archive = ledger.store.address.to_string();
            let place = LedgerPlace { archive, entry: link.entry.number, digest: link.digest, allowances };
            Self { ledger, reservation, grant, place }
        }))
    }

    /// Makes the grant the run's ceiling.
    pub fn limit(&self, settings: &mut Settings, earlier: &budget::Ledger) -> Result<(), Ending> {
        if let Some(spent) = self.grant.spent() {
            return Err(Ending::Limit(Reason::BudgetExceeded, spent.advice()));
        }
        let Settings { limits, remedies, .. } = settings;
        for (ceiling, _) in self.reservation.allowances.iter().flat_map(|cover| cover.caps.each()) {
            let most = earlier.account(ceiling).spent + ceiling.to_figure(self.grant.amounts.get(ceiling));
            let lower = |limit: Option<f64>| Some(limit.map_or(most, |limit| limit.min(most)));
            match ceiling {
                Ceiling::SessionTokens => limits.session_tokens = limits.session_tokens.min(most as u64),
                Ceiling::MaxCost => limits.max_cost = lower(limits.max_cost),
                Ceiling::MaxGco2e => limits.max_gco2e = lower(limits.max_gco2e),
            }
        }
        for shortage in &self.grant.shortages {
            *match shortage.ceiling {
                Ceiling::SessionTokens => &mut remedies.session_tokens,
                Ceiling::MaxCost => &mut remedies.max_cost,
                Ceiling::MaxGco2e => &mut remedies.max_gco2e,
            } = shortage.advice();
        }
        Ok(())
    }

    /// Lets one run alone, on any machine, go on from the journal with this `head`, and so use its approvals.
    pub async fn claim_resume(&self, head: &str) -> Result<(), Failure> {
        let (name, store) = (format!("resumed/{head}"), &self.ledger.store);
        if store.create(&name, self.reservation.run.clone().into()).await? {
            return Ok(());
        }
        let other = store.read(&name, 200).await?.unwrap_or_default();
        let other = String::from_utf8_lossy(&other);
        Err(unusable(format!(
            "run {other} has already gone on from this state of the session: resume that run's bundle, which is under \
             {}/{other} in the archive once it has ended, or start a new session",
            bundles::FOLDER
        )))
    }

    /// Whether content of one of these runs was erased here. A run that resumes it would upload that content again.
    pub async fn has_erased(&self, runs: &[&str]) -> Result<bool, Failure> {
        let marks = runs.iter().map(async |run| self.ledger.store.exists(&bundles::erasure_mark(run)).await);
        Ok(try_join_all(marks).await?.contains(&true))
    }

    /// `journal` is the run's, as it was sealed. A run without a bundle still settles.
    pub async fn close(mut self, files: BundleFiles, journal: impl BufRead, key: &SigningKey) -> Closed {
        let settlement = settlement(self.place.entry, &self.reservation, &files, journal);
        let uploaded = bundles::upload(&self.ledger.store, &self.reservation.run, files).await;
        let settled = async {
            let settlement = settlement?;
            self.ledger.append(key, |_, _| Ok(Act::Settle(settlement.clone()))).await.map(drop)
        };
        Closed { uploaded, settled: settled.await }
    }
}

pub struct Closed {
    pub uploaded: Result<(), Failure>,
    pub settled: Result<(), Failure>,
}

pub(super) fn settlement(
    number: u64,
    reservation: &Reservation,
    files: &BundleFiles,
    journal: impl BufRead,
) -> Result<Settlement, Failure> {
    let (head, used) = last_run_used(journal)?;
    let (accounts, attachments) = (reservation.accounts(), bundles::attachment_sizes(files));
    Ok(Settlement { reservation: number, head, used, accounts, attachments })
}

/// The journal's head, and what its last run is charged.
pub(super) fn last_run_used(journal: impl BufRead) -> Result<(String, Amounts), Failure> {
    let (mut reader, mut events) = (JournalReader::new(journal), Vec::<Event>::new());
    for line in reader.by_ref() {
        let event = line.map_err(|error| failure(format!("the journal's {error}")))?.event;
        if let Payload::SessionStarted(_) = event.payload {
            events.clear();
        }
        events.push(event);
    }
    let spent = budget::Ledger::of_earlier(&[&events]);
    Ok((reader.progress().head.clone(), Amounts::from_fn(|ceiling| ceiling.to_whole(spent.account(ceiling).spent))))
}

/// The allowances that cover a run, if the run can be held to them and to what the policy requires.
pub fn covering<'a>(settings: &'a Settings, repository: Option<&str>) -> Result<Vec<&'a Allowance>, Failure> {
    let covering: Vec<_> = settings.allowances.iter().filter(|allowance| allowance.covers(repository)).collect();
    if let (Some(place), None) = (&settings.required.archive, &settings.archive) {
        return Err(unusable(format!("{place} requires an archive; add [archive] with its `url`")));
    }
    if let Some(place) = settings.required.allowance.as_ref().filter(|_| covering.is_empty()) {
        let subject = repository.unwrap_or("a job that names no repository");
        return Err(unusable(format!("{place} requires an allowance, and no allowance covers {subject}; ask for one")));
    }
    let recipients: Vec<_> = settings.recipients().collect();
    covering.iter().try_for_each(|allowance| allowance.require_figures(&recipients)).map_err(unusable)?;
    Ok(covering)
}

/// The most that the run could spend. Cost and CO₂e are asked for only where an allowance caps them.
fn most_spent(settings: &Settings, earlier: &budget::Ledger, covering: &[&Allowance]) -> Amounts {
    let limits = &settings.limits;
    let tokens = limits.session_tokens.saturating_sub(earlier.account(Ceiling::SessionTokens).spent as u64);
    let tariffs: Vec<_> = settings.recipients().map(|provider| Tariff::from(&provider.recipient())).collect();
    Amounts::from_fn(|ceiling| {
        let own_limit = match ceiling {
            Ceiling::SessionTokens => return tokens,
            _ if covering.iter().all(|allowance| allowance.caps.get(ceiling).is_none()) => return 0,
            Ceiling::MaxCost => limits.max_cost,
            Ceiling::MaxGco2e => limits.max_gco2e,
        };
        let by_tokens = tariffs.iter().map(|tariff| tariff.dearest(ceiling, tokens)).fold(0.0, f64::max);
        let by_limit = own_limit.map_or(f64::MAX, |limit| limit - earlier.account(ceiling).spent);
        // A ceiling of exactly 0 would stop a model that is free.
        ceiling.to_whole(by_tokens.min(by_limit)).saturating_add(1)
    })
}

fn currency(settings: &Settings) -> Option<String> {
    let of = |provider: &Provider| provider.prices.as_ref().map(|prices| prices.currency.clone());
    let first = settings.recipients().next().and_then(of)?;
    settings.recipients().all(|provider| of(provider).as_ref() == Some(&first)).then_some(first)
}
