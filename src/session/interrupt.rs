//! What ends a run from outside: a signal or the deadline.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::config::Settings;
use crate::outcome::{Ending, Reason};

tokio::task_local! {
    /// An earlier deadline for one piece of work.
    static OWN_DEADLINE: Instant;
}

pub struct Interrupt {
    signal: watch::Receiver<Option<i32>>,
    started: Instant,
    timeout: Duration,
    /// How to get more time.
    remedy: String,
}

impl Interrupt {
    pub fn new(signal: watch::Receiver<Option<i32>>) -> Self {
        Self { signal, started: Instant::now(), timeout: Duration::ZERO, remedy: String::new() }
    }

    /// Counts from the start of the run.
    pub fn set_timeout(&mut self, settings: &Settings) {
        self.timeout = Duration::from_millis(settings.limits.timeout_ms);
        self.remedy.clone_from(&settings.remedies.timeout);
    }

    pub fn time_left(&self) -> Duration {
        let own = OWN_DEADLINE.try_with(|deadline| deadline.saturating_duration_since(Instant::now()));
        self.timeout.saturating_sub(self.started.elapsed()).min(own.unwrap_or(Duration::MAX))
    }

    /// Lets `work` time out by itself. Dropping it would leave its request unsettled.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> T {
        OWN_DEADLINE.scope(Instant::now() + limit.min(self.time_left()), work).await
    }

    pub fn signal(&self) -> Option<i32> {
        *self.signal.borrow()
    }

    pub fn check(&self) -> Result<(), Ending> {
        if self.signal().is_some() || self.time_left().is_zero() { Err(self.ending()) } else { Ok(()) }
    }

    /// Drops `work` as soon as the run has to end.
    pub fn guard<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = Result<T, Ending>> {
        // Each future above would otherwise hold `work` twice.
        let work = Box::pin(work);
        async move {
            self.check()?;
            tokio::select! {
                biased;
                () = sleep(self.time_left()) => Err(self.ending()),
                done = self.until_signal(work) => done,
            }
        }
    }

    /// For work that is due even when the time is up.
    pub async fn until_signal<T>(&self, work: impl Future<Output = T>) -> Result<T, Ending> {
        let mut signal = self.signal.clone();
        tokio::select! {
            biased;
            true = async { signal.wait_for(Option::is_some).await.is_ok() } => Err(self.ending()),
            done = work => Ok(done),
        }
    }

    /// As `until_signal`, but `work` has `grace` more after the signal.
    pub async fn until_after_signal<T>(&self, grace: Duration, work: impl Future<Output = T>) -> Result<T, Ending> {
        let mut work = Box::pin(work);
        match self.until_signal(&mut work).await {
            Err(ending) => timeout(grace, work).await.map_err(|_| ending),
            done => done,
        }
    }

    fn ending(&self) -> Ending {
        let timeout = humantime::format_duration(self.timeout);
        let timed_out =
            || Ending::Limit(Reason::Timeout, format!("the work was not done after {timeout}: {}", self.remedy));
        self.signal().map_or_else(timed_out, Ending::Signal)
    }
}
