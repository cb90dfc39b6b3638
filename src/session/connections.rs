//! Puts the connections of commands and MCP servers on record.

use super::Recorder;
use crate::evidence::event::Payload;
use crate::net::gateway::LogEntry;

impl Recorder<'_> {
    /// Records each connection that is made or refused until `work` is done.
    pub async fn with_connections<T>(&self, work: impl Future<Output = T>) -> T {
        let recording = async {
            loop {
                self.connections().next().await.into_iter().for_each(|entry| self.record_connection(entry));
            }
        };
        tokio::select! {
            biased;
            never = recording => never,
            outcome = work => outcome,
        }
    }

    /// Records what is left, once no program can connect any more.
    pub fn finish_connections(&self) {
        self.connections().finish().into_iter().for_each(|entry| self.record_connection(entry));
    }

    /// If the journal fails, the connection is not made, and the run ends at its next event.
    fn record_connection(&self, LogEntry { mut facts, spelling, traffic, advice, recorded }: LogEntry) {
        // A program chooses the name, and the journal can never be erased.
        let is_withheld = self.redactor().finds_secret(&spelling) || (self.is_sensitive() && facts.refused.is_some());
        if is_withheld {
            facts.host = None;
        }
        if let Some(advice) = advice {
            self.notice(if is_withheld { "a connection was refused, and its name is withheld" } else { &advice });
        }
        let payload = match traffic {
            Some(traffic) => Payload::TrafficCounted { connection: facts, traffic },
            None => Payload::ConnectionDecided(facts),
        };
        if let (Ok(_), Some(recorded)) = (self.record(payload, None), recorded) {
            let _ = recorded.send(());
        }
    }
}
