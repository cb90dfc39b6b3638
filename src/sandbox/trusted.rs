//! Runs a program of the operator's: outside the sandbox, but below a reaper and away from our keys.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

use super::Exit;
use super::folder::PrivateFolder;
use super::running::{Running, Started};

const MAX_STDOUT: usize = 16 * 1024 * 1024;
const MAX_STDERR: u64 = 1024 * 1024;

pub struct ProgramOutput {
    pub exit: Exit,
    pub stdout: String,
    /// The whole lines of its stderr, up to the limit.
    pub stderr: String,
}

/// Once this returns, or its future is dropped, every process that the program started is gone.
pub async fn run(
    mut command: Command,
    input: &[u8],
    key_files: &[PathBuf],
    temp_root: &Path,
    timeout: Duration,
) -> io::Result<ProgramOutput> {
    let hidden: Vec<_> = key_files.iter().filter_map(|path| path.canonicalize().ok()).collect();
    // A new file in a folder above a hidden one cannot be read back, which would break `mktemp`.
    let holds_key = temp_root.canonicalize().is_ok_and(|root| hidden.iter().any(|path| path.starts_with(&root)));
    let temp = holds_key.then(|| PrivateFolder::create(temp_root)).transpose()?;
    command.envs(temp.iter().map(|temp| ("TMPDIR", temp.path())));
    #[cfg(target_os = "linux")]
    super::linux::keep_from_keys(&mut command, &hidden)?;

    let ((their_input, our_input), (our_errors, their_errors)) = (io::pipe()?, io::pipe()?);
    let mut sender = pipe::Sender::from_owned_fd(our_input.into())?;
    let mut errors = pipe::Receiver::from_owned_fd(our_errors.into())?;
    let running = Running::of(Started::by(|lifeline, output| {
        command.stdin(their_input).stdout(output).stderr(their_errors);
        super::spawn_unconfined(command, lifeline.into()).map(Some)
    })?)?;

    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let mut keep = |bytes: &[u8]| stdout.extend_from_slice(&bytes[..bytes.len().min(MAX_STDOUT + 1 - stdout.len())]);
    // A program need not read its input.
    let feed = async move { drop(sender.write_all(input).await) };
    let listen = async {
        (&mut errors).take(MAX_STDERR).read_to_end(&mut stderr).await?;
        if tokio::io::copy(&mut errors, &mut tokio::io::sink()).await? > 0 {
            // The last line is dropped, because redaction would not recognise half a secret.
            stderr.truncate(memchr::memrchr(b'\n', &stderr).unwrap_or(0));
        }
        io::Result::Ok(())
    };
    let streams = tokio::time::timeout(timeout, async { tokio::join!(feed, listen) });
    let (exit, _) = tokio::join!(running.finish(timeout, &mut keep), streams).0?;
    if stdout.len() > MAX_STDOUT {
        let limit = crate::text::size(MAX_STDOUT as u64);
        return Err(io::Error::other(format!("its output is over the limit of {limit}; have it print less")));
    }
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(ProgramOutput { exit, stdout, stderr })
}
