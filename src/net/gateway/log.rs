//! Brings each connection to the recorder, which only the run's own task can call, and counts the bytes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

use crate::evidence::event::{Connection, ConnectionRefusal, Traffic};

/// A test suite may connect to its database without end. Past this, connections to one destination are only counted.
const MOST_EVENTS_EACH: u64 = 1_000;
const MOST_EVENTS: u64 = 20_000;
/// This holds for allowed and for refused destinations apart, so that refusals cannot shut out allowed hosts.
const MOST_DESTINATIONS: usize = 1_000;
const MOST_AT_ONCE: u64 = 4_096;
/// The descriptors that connections must leave to the rest of counterfoil.
const SPARE_DESCRIPTORS: u64 = 256;

/// One for a run, shared by its gateways.
#[derive(Clone)]
pub struct ConnectionLog(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    has_news: Notify,
    sensitive: Arc<AtomicBool>,
    /// Made at the first connection, when the supervisor has its own limit on open files already.
    places: OnceLock<Arc<Semaphore>>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    entries: Vec<LogEntry>,
    allowed: BTreeMap<Connection, Arc<Account>>,
    refused: BTreeMap<Connection, Arc<Account>>,
    events: u64,
}

#[derive(Default, PartialEq)]
enum Phase {
    /// MCP servers start before the run's first event, so their entries wait.
    #[default]
    Starting,
    Recording,
    Over,
}

struct Account {
    facts: Connection,
    spelling: String,
    connections: AtomicU64,
    /// What is not yet on record.
    sent: AtomicU64,
    received: AtomicU64,
    more_connections: AtomicU64,
}

pub struct LogEntry {
    pub facts: Connection,
    /// The host's name as the program first spelt it.
    pub spelling: String,
    /// `None` for the decision on one connection.
    pub traffic: Option<Traffic>,
    /// For the first refusal of a destination.
    pub advice: Option<String>,
    /// The connection is made only once this is answered.
    pub recorded: Option<oneshot::Sender<()>>,
}

/// Counts one connection's bytes, and has them recorded when it is dropped.
pub struct Meter {
    log: ConnectionLog,
    account: Arc<Account>,
    has_event: bool,
}

impl ConnectionLog {
    pub fn new(sensitive: Arc<AtomicBool>) -> Self {
        Self(Arc::new(Shared { state: Mutex::default(), has_news: Notify::new(), sensitive, places: OnceLock::new() }))
    }

    /// Waits for entries. From the first call on, no connection is made before its entry is answered.
    pub async fn next(&self) -> Vec<LogEntry> {
        self.state().phase = Phase::Recording;
        self.0.has_news.notified().await;
        std::mem::take(&mut self.state().entries)
    }

    /// All that is not yet on record. No connection is allowed afterwards.
    pub fn finish(&self) -> Vec<LogEntry> {
        let mut state = self.state();
        state.phase = Phase::Over;
        let mut entries = std::mem::take(&mut state.entries);
        entries.extend(state.allowed.values().chain(state.refused.values()).filter_map(|it| it.take_traffic()));
        entries
    }

    pub(super) fn is_sensitive(&self) -> bool {
        self.0.sensitive.load(Relaxed)
    }

    pub(super) fn sensitivity(&self) -> Arc<AtomicBool> {
        self.0.sensitive.clone()
    }

    /// `None` past the limit on connections at once.
    pub(super) fn take_place(&self) -> Option<OwnedSemaphorePermit> {
        self.0.places.get_or_init(|| Arc::new(Semaphore::new(make_room()))).clone().try_acquire_owned().ok()
    }

    pub(super) fn refused(&self, mut facts: Connection, spelling: &str, advice: &str) {
        let mut state = self.state();
        if state.refused.len() >= MOST_DESTINATIONS && !state.refused.contains_key(&facts) {
            facts = Connection { host: None, port: 0, ..facts };
        }
        let advice = (!state.refused.contains_key(&facts)).then(|| advice.to_owned());
        let account = Account::among(&mut state.refused, facts, spelling);
        self.count(&mut state, &account, LogEntry { advice, ..account.entry() });
    }

    pub(super) async fn allowed(&self, facts: Connection, spelling: &str) -> Result<Meter, ConnectionRefusal> {
        let (recorded, answer) = oneshot::channel();
        let (meter, must_wait) = {
            let mut state = self.state();
            let is_full = state.allowed.len() >= MOST_DESTINATIONS && !state.allowed.contains_key(&facts);
            if is_full || state.phase == Phase::Over {
                return Err(ConnectionRefusal::TooMany);
            }
            let account = Account::among(&mut state.allowed, facts, spelling);
            let has_event = self.count(&mut state, &account, LogEntry { recorded: Some(recorded), ..account.entry() });
            (Meter { log: self.clone(), account, has_event }, has_event && state.phase == Phase::Recording)
        };
        if must_wait {
            answer.await.map_err(|_| ConnectionRefusal::TooMany)?;
        }
        Ok(meter)
    }

    /// Returns whether the connection gets an event of its own.
    fn count(&self, state: &mut State, account: &Account, entry: LogEntry) -> bool {
        let earlier = account.connections.fetch_add(1, Relaxed);
        let has_event = earlier == 0 || (earlier < MOST_EVENTS_EACH && state.events < MOST_EVENTS);
        if has_event {
            state.events += 1;
            state.entries.push(entry);
            self.0.has_news.notify_one();
        } else {
            account.more_connections.fetch_add(1, Relaxed);
        }
        has_event
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Raises the limit on open files as far as connections may need, and returns how many fit. Each takes two.
fn make_room() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(2 * MOST_AT_ONCE + SPARE_DESCRIPTORS);
    let had = current.unwrap_or(u64::MAX);
    let is_raised = had >= wanted || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    (if is_raised { wanted } else { had }.saturating_sub(SPARE_DESCRIPTORS) / 2).max(32) as usize
}

impl Account {
    fn among(accounts: &mut BTreeMap<Connection, Arc<Self>>, facts: Connection, spelling: &str) -> Arc<Self> {
        let (connections, sent, received, more_connections) = Default::default();
        let spelling = spelling.to_owned();
        let new = Self { facts: facts.clone(), spelling, connections, sent, received, more_connections };
        accounts.entry(facts).or_insert_with(|| Arc::new(new)).clone()
    }

    fn entry(&self) -> LogEntry {
        let (facts, spelling) = (self.facts.clone(), self.spelling.clone());
        LogEntry { facts, spelling, traffic: None, advice: None, recorded: None }
    }

    fn take_traffic(&self) -> Option<LogEntry> {
        let [sent, received, more_connections] =
            [&self.sent, &self.received, &self.more_connections].map(|count| count.swap(0, Relaxed));
        let traffic = Traffic { sent, received, more_connections };
        (traffic != Traffic::default()).then(|| LogEntry { traffic: Some(traffic), ..self.entry() })
    }
}

impl Meter {
    pub fn add_sent(&self, bytes: usize) {
        self.account.sent.fetch_add(bytes as u64, Relaxed);
    }

    pub fn add_received(&self, bytes: usize) {
        self.account.received.fetch_add(bytes as u64, Relaxed);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.has_event {
            self.log.state().entries.extend(self.account.take_traffic());
            self.log.0.has_news.notify_one();
        }
    }
}
