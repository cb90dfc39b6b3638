//! Computes the report from a journal's events, one at a time and without I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::ops::RangeInclusive;

use chrono::{DateTime, Utc};

use super::model::{
    Basis, CallRow, CheckRow, Co2e, ConnectionRow, Exceptions, MemoryFigures, MemoryOperation, ModelTokens, Report,
    RunOutcome, SubagentRow, TokenFigures,
};
use crate::evidence::event::{
    Approval, AttemptEnd, AttemptsInFlight, ChangesNoted, CheckKind, Concern, Connection, Delivery, Event,
    FORMAT_VERSION, FileWithSecret, FilesChanged, Forgotten, KeyKind, Payload, Purpose, Redactions, Requested,
    SessionStarted, Shaping, ToolStatus, Totals, Traffic, Usage, Verdict, label,
};
use crate::evidence::journal::{Chain, ChainError, JournalReader};
use crate::outcome::{ErrorCode, Reason};

impl Report {
    /// Reads the journal to its end.
    pub fn compute(reader: &mut JournalReader<impl BufRead>) -> Result<Self, ChainError> {
        let mut tally = Tally::default();
        for line in reader.by_ref() {
            tally.add(line?.event);
        }
        Ok(tally.finish(reader.progress().clone()))
    }
}

/// A report in the making.
#[derive(Default)]
pub struct Tally {
    started: Option<DateTime<Utc>>,
    ended: Option<DateTime<Utc>>,
    run: Option<SessionStarted>,
    earlier_runs: Vec<SessionStarted>,
    run_times: Vec<RangeInclusive<DateTime<Utc>>>,
    earlier_reasons: Vec<Option<Reason>>,
    approvals: Vec<Approval>,
    /// How many rows of `by_model` belong to runs that are over.
    priced: usize,
    outcome: RunOutcome,
    /// Kept apart from `outcome`, which is replaced by an error if the run's timestamp or bundle fails afterwards.
    limit: Option<Reason>,
    tokens: TokenFigures,
    in_flight: AttemptsInFlight<Attempt>,
    memory: MemoryFigures,
    /// The tokens that the folding of long output keeps out of every later turn.
    folded: u64,
    hooks: BTreeMap<String, BTreeMap<String, u64>>,
    checks: Vec<CheckRow>,
    /// What says that the latest answer does the work.
    basis: Option<Basis>,
    unconfirmed: bool,
    servers_lost: BTreeSet<String>,
    subagents: Vec<SubagentRow>,
    estimated_usage: bool,
    sensitive: bool,
    redactions: Redactions,
    actions: Vec<CallRow>,
    connections: BTreeMap<Connection, ConnectionRow>,
    changes: Option<FilesChanged>,
    files_left_out: Option<usize>,
    secrets_kept_out: Vec<FileWithSecret>,
    changes_noted: Option<ChangesNoted>,
}

#[derive(Default)]
struct Attempt {
    reserved: u64,
    /// What shaping keeps out of its input.
    saving: u64,
}

impl Tally {
    pub fn add(&mut self, event: Event) {
        self.follow_attempts(&event);
        let Event { seq, ts, payload, redactions, parent_call_id, .. } = event;
        for (kind, count) in redactions {
            let sum = self.redactions.entry(kind).or_default();
            *sum = sum.saturating_add(count);
        }
        self.started.get_or_insert(ts);
        if matches!(payload, Payload::SessionStarted(_)) {
            self.run_times.push(ts..=ts);
        } else if let Some(times) = self.run_times.last_mut() {
            *times = ts.min(*times.start())..=ts.max(*times.end());
        }
        self.memory.add(seq, ts, &payload);
        match payload {
            Payload::SessionStarted(run) => {
                self.price_run();
                self.earlier_reasons.extend(self.run.is_some().then_some(self.outcome.reason));
                self.earlier_runs.extend(self.run.replace(*run));
                (self.ended, self.outcome, self.limit, self.changes, self.files_left_out) = Default::default();
                (self.basis, self.unconfirmed, self.secrets_kept_out) = Default::default();
                // The new run notes its own patch's changes again. Those outside any patch would be lost, so they stay.
                self.changes_noted = self.changes_noted.take().and_then(|noted| noted.only(Concern::OutsidePatch));
            }
            Payload::ApprovalGranted(approval) => self.approvals.push(approval),
            Payload::ModelRequested { .. } => self.tokens.requests += 1,
            Payload::SubagentStarted { call_id, name } => {
                self.subagents.push(SubagentRow { call_id, name, reason: None, totals: Totals::default() })
            }
            Payload::SubagentCompleted { call_id, reason, .. } => {
                self.subagent(&Some(call_id)).into_iter().for_each(|its| its.reason = Some(reason))
            }
            Payload::ContextShaped { action: Shaping::Folded | Shaping::Shortened, saved_tokens, .. }
                if parent_call_id.is_none() =>
            {
                self.folded = self.folded.saturating_add(saved_tokens)
            }
            Payload::HookCompleted { event, result, .. } => {
                *self.hooks.entry(event).or_default().entry(label(&result)).or_default() += 1
            }
            Payload::AssistantMessage { .. } if parent_call_id.is_none() => self.basis = Some(Basis::Model),
            Payload::CheckCompleted { kind, passed, command, .. } => {
                self.basis = if kind == CheckKind::Command && passed { Some(Basis::Check) } else { self.basis };
                self.checks.push(CheckRow { kind, passed, command })
            }
            Payload::ClosingAnswered { delivery } => self.unconfirmed = delivery == Delivery::Unclear,
            Payload::InstructionsAdded { source } => {
                if let Some(run) = self.run.as_mut().filter(|run| !run.sources.contains(&source)) {
                    run.sources.push(source);
                }
            }
            Payload::ServerLost { server } => drop(self.servers_lost.insert(server)),
            Payload::ConnectionDecided(connection) => {
                self.add_traffic(connection, Traffic { more_connections: 1, ..Traffic::default() })
            }
            Payload::TrafficCounted { connection, traffic } => self.add_traffic(connection, traffic),
            Payload::SessionClassified { .. } => self.sensitive = true,
            Payload::ToolCall { call_id, tool } => self.actions.push(CallRow {
                seq,
                ts,
                call_id,
                tool,
                parent_call_id,
                decision: None,
                rule: None,
                status: None,
                exit_code: None,
                duration_ms: None,
            }),
            Payload::PermissionDecided { call_id, decision, rule, .. } => {
                if let Some(action) = self.action(&call_id, &parent_call_id) {
                    (action.decision, action.rule) = (Some(decision), Some(rule));
                }
            }
            Payload::ToolResult { call_id, status, exit_code, duration_ms, .. } => {
                if let Some(action) = self.action(&call_id, &parent_call_id) {
                    (action.status, action.exit_code, action.duration_ms) =
                        (Some(status), exit_code, Some(duration_ms));
                }
            }
            Payload::FilesChanged(changes) => self.changes = Some(changes),
            Payload::ChangesNoted(noted) => self.changes_noted.get_or_insert_default().add(noted),
            Payload::FilesLeftOut { count } => self.files_left_out = Some(count),
            Payload::SecretsKeptOut { files } => self.secrets_kept_out = files,
            Payload::SessionEnded(end) => {
                self.ended = Some(ts);
                self.limit = self.limit.or(Some(end.reason).filter(is_limit));
                let (reason, exit_code) = (Some(end.reason), Some(end.exit_code));
                let rests_on = self.basis.filter(|_| end.reason == Reason::Completed);
                self.outcome = RunOutcome { reason, exit_code, code: end.code, message: end.message, rests_on };
            }
            // These are listed so that a new event cannot be forgotten. The first two groups have been counted above.
            Payload::Usage(_) | Payload::Error { .. } => {}
            Payload::MemoryWritten(_)
            | Payload::MemoryRead(_)
            | Payload::MemoryTrusted(_)
            | Payload::MemoryForgotten { .. } => {}
            Payload::UserMessage { .. }
            | Payload::AssistantMessage { .. }
            | Payload::ApprovalRequested { .. }
            | Payload::BudgetWarning { .. }
            | Payload::ContextShaped { .. }
            | Payload::ContextCompacted { .. }
            | Payload::CheckStarted {}
            | Payload::FindingReported { .. }
            | Payload::HookStarted { .. }
            | Payload::Rewound { .. }
            | Payload::ContentErased { .. } => {}
        }
    }

    fn add_traffic(&mut self, connection: Connection, Traffic { sent, received, more_connections }: Traffic) {
        let row = self.connections.entry(connection.clone());
        let row = row.or_insert(ConnectionRow { connection, count: 0, sent: 0, received: 0 });
        for (sum, more) in [(&mut row.count, more_connections), (&mut row.sent, sent), (&mut row.received, received)] {
            *sum = sum.saturating_add(more);
        }
    }

    /// Some servers reuse ids, so this is the latest call of that id without a result.
    fn action(&mut self, call_id: &str, parent: &Option<String>) -> Option<&mut CallRow> {
        self.actions
            .iter_mut()
            .rfind(|action| action.call_id == call_id && action.parent_call_id == *parent && action.status.is_none())
    }

    /// Prices the run's usage by its own recipients.
    fn price_run(&mut self) {
        for row in &mut self.tokens.by_model[self.priced..] {
            if let Some(recipient) =
                self.run.iter().flat_map(SessionStarted::recipients).find(|it| it.id == row.provider)
            {
                row.price(recipient);
            }
        }
        self.priced = self.tokens.by_model.len();
    }

    fn follow_attempts(&mut self, event: &Event) {
        let ended = self.in_flight.follow(event, |Requested { purpose, bound, saved_tokens, .. }| {
            let folded = if purpose == Purpose::Turn { self.folded } else { 0 };
            Attempt { reserved: bound.total(), saving: saved_tokens.saturating_add(folded) }
        });
        ended.into_iter().for_each(|end| self.end_attempt(end, &event.parent_call_id));
    }

    fn end_attempt(&mut self, end: AttemptEnd<'_, Attempt>, parent_call_id: &Option<String>) {
        match end {
            AttemptEnd::Billed(attempt, usage) => self.bill(usage, attempt.saving, parent_call_id),
            AttemptEnd::LeftOpen(attempt) => {
                self.tokens.open_reservation = self.tokens.open_reservation.saturating_add(attempt.reserved);
            }
        }
    }

    fn subagent(&mut self, call_id: &Option<String>) -> Option<&mut SubagentRow> {
        let call_id = call_id.as_ref()?;
        self.subagents.iter_mut().rfind(|its| its.call_id == *call_id)
    }

    fn bill(&mut self, usage: &Usage, saving: u64, parent_call_id: &Option<String>) {
        self.tokens.saved_estimate = self.tokens.saved_estimate.saturating_add(saving);
        self.subagent(parent_call_id).into_iter().for_each(|its| its.totals.add(usage));
        self.estimated_usage |= usage.estimated;
        self.tokens.totals.add(usage);
        self.tokens.charged_so_far.push(self.tokens.totals.charged);
        let rows = &mut self.tokens.by_model;
        let key = (&usage.provider, &usage.model, usage.purpose);
        if let Some(row) = rows[self.priced..].iter_mut().find(|row| (&row.provider, &row.model, row.purpose) == key) {
            row.totals.add(usage);
        } else {
            rows.push_mut(ModelTokens::new(usage)).totals.add(usage);
        }
    }

    pub fn finish(mut self, chain: Chain) -> Report {
        self.in_flight.leave_open().into_iter().for_each(|end| self.end_attempt(end, &None));
        self.price_run();
        let Self { started, ended, run, outcome, mut tokens, estimated_usage, sensitive, redactions, actions, .. } =
            self;
        let facts = run.as_ref();
        let runs = || self.earlier_runs.iter().chain(facts);
        // The keyless signature comes after the report, and these endings may have prevented it.
        let may_lack_signature =
            matches!(outcome.reason, None | Some(Reason::Cancelled)) || outcome.code == Some(ErrorCode::Export);
        let signs_as_job = |run: &SessionStarted| run.identity_authority.is_some() && !may_lack_signature;
        let sandboxes = || runs().filter_map(|run| run.sandbox.as_ref());
        tokens.budget = facts.and_then(|run| run.limits).map(|limits| limits.session_tokens);
        let refused = |verdict, status| {
            actions.iter().filter(|action| action.decision == Some(verdict) || action.status == Some(status)).count()
        };
        let noted = |concern| self.changes_noted.as_ref().map_or(0, |noted| noted.count(concern));
        let refused_connections = self.connections.values().filter(|row| row.connection.refused.is_some());
        let reasons = self.earlier_reasons.iter().copied().chain(facts.map(|_| outcome.reason));
        let exceptions = Exceptions {
            interrupted: reasons.filter(Option::is_none).count(),
            denied: refused(Verdict::Deny, ToolStatus::Denied),
            awaiting_approval: refused(Verdict::Ask, ToolStatus::ApprovalRequired).saturating_sub(self.approvals.len()),
            limit: self.limit,
            tokens_over_budget: tokens.budget.map_or(0, |budget| tokens.totals.total.saturating_sub(budget)),
            sandbox_off: sandboxes().any(|sandbox| !sandbox.enabled),
            network_open: sandboxes().any(|sandbox| sandbox.network),
            connections_refused: refused_connections.fold(0, |sum, row| sum.saturating_add(row.count)),
            estimated_usage,
            sensitive,
            withheld: actions.iter().filter(|action| action.status == Some(ToolStatus::Withheld)).count(),
            servers_lost: self.servers_lost,
            servers_unconfined: runs().flat_map(|run| &run.unconfined_servers).cloned().collect(),
            unconfirmed: self.unconfirmed,
            pipeline_changed: noted(Concern::Pipeline),
            git_hooks_changed: noted(Concern::GitHook),
            check_changed: noted(Concern::Check),
            tests_changed: noted(Concern::Test),
            outside_patch: noted(Concern::OutsidePatch),
            open_reservation: tokens.open_reservation > 0,
            replayed: runs().any(|run| run.replayed),
            generated_key: runs().any(|run| run.signer.kind == KeyKind::Generated && !signs_as_job(run)),
        };
        let recipients: Vec<_> = runs().flat_map(SessionStarted::recipients).collect();
        tokens.sum_costs();
        let co2e = Co2e::estimate(&tokens.by_model, &recipients);
        Report {
            v: FORMAT_VERSION,
            chain,
            started,
            ended,
            outcome,
            exceptions,
            run,
            earlier_runs: self.earlier_runs,
            run_times: self.run_times,
            earlier_reasons: self.earlier_reasons,
            approvals: self.approvals,
            tokens,
            memory: self.memory,
            co2e,
            redactions,
            actions,
            connections: self.connections.into_values().collect(),
            subagents: self.subagents,
            hooks: self.hooks,
            checks: self.checks,
            changes: self.changes,
            files_left_out: self.files_left_out,
            secrets_kept_out: self.secrets_kept_out,
            changes_noted: self.changes_noted,
        }
    }
}

fn is_limit(reason: &Reason) -> bool {
    use Reason::{BudgetExceeded, Incomplete, Looping, MaxIterations, StoppedByHook, Timeout};
    matches!(reason, BudgetExceeded | MaxIterations | Timeout | Looping | Incomplete | StoppedByHook)
}

impl MemoryFigures {
    fn add(&mut self, seq: u64, ts: DateTime<Utc>, payload: &Payload) {
        let counts = &mut self.counts;
        let (count, operation, entry) = match payload {
            Payload::MemoryWritten(entry) => (&mut counts.writes, "write", entry),
            Payload::MemoryRead(entry) => (&mut counts.reads, "sensitive_read", entry),
            Payload::MemoryTrusted(entry) => (&mut counts.trusts, "trust", entry),
            Payload::MemoryForgotten { entry, cause: Forgotten::Requested } => (&mut counts.deletions, "forget", entry),
            Payload::MemoryForgotten { entry, cause: Forgotten::Expired } => {
                counts.expired += 1;
                (&mut counts.deletions, "expire", entry)
            }
            _ => return,
        };
        *count += 1;
        self.operations.push(MemoryOperation { seq, ts, operation, entry: entry.clone() });
    }
}
