//! A server's process, below a reaper that ends all that it starts, even if counterfoil is killed.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::task::JoinHandle;

use crate::sandbox::ServerHome;

const STDERR_BYTES: usize = 4096;
const STDERR_PATIENCE: Duration = Duration::from_secs(1);

pub struct Process {
    /// The reaper, if it is a child of ours.
    reaper: Option<Child>,
    lifeline: UnixStream,
    stderr: JoinHandle<Vec<u8>>,
}

impl Process {
    /// Also gives the process's stdout and stdin.
    pub fn spawn(home: &ServerHome, secrets: &[(String, SecretString)]) -> io::Result<(Self, Receiver, Sender)> {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let streams = [stdin.0.into(), stdout.1.into(), stderr.1.into()];
        let secrets = secrets.iter().map(|(name, value)| (name.clone(), value.expose_secret().to_owned())).collect();
        let (input, output) = (Sender::from_owned_fd(stdin.1.into())?, Receiver::from_owned_fd(stdout.0.into())?);
        let stderr = tokio::spawn(keep_end(Receiver::from_owned_fd(stderr.0.into())?));
        let (lifeline, theirs) = UnixStream::pair()?;
        Ok((Self { reaper: home.spawn(secrets, streams, theirs.into())?, lifeline, stderr }, output, input))
    }

    /// Ends the process, and gives the end of its stderr.
    pub async fn last_words(mut self) -> String {
        self.stop();
        let end = tokio::time::timeout(STDERR_PATIENCE, &mut self.stderr).await;
        String::from_utf8_lossy(&end.ok().and_then(Result::ok).unwrap_or_default()).into_owned()
    }

    fn stop(&self) {
        // Fails only if the reaper has gone already.
        let _ = self.lifeline.shutdown(Shutdown::Write);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
        let _ = self.reaper.as_mut().map(Child::wait);
    }
}

async fn keep_end(mut pipe: Receiver) -> Vec<u8> {
    let (mut end, mut chunk) = (Vec::new(), [0; STDERR_BYTES]);
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        end.extend(&chunk[..length]);
        end.drain(..end.len().saturating_sub(STDERR_BYTES));
    }
    end
}
