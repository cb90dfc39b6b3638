//! counterfoil's side of one command: its output, its timeout and its end.

use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::Exit;

const CHUNK: usize = 64 * 1024;
/// How long whoever watches over a command may take to end it.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// A command that has been handed to whoever watches over it.
pub struct Started {
    /// Shutting this socket asks for the command's end. The answer is an `ExitReport`.
    pub lifeline: UnixStream,
    pub output: PipeReader,
    /// The process that watches over the command, if it is a child of ours.
    pub reaper: Option<Child>,
}

impl Started {
    /// `start` gets the other ends of the lifeline and of the output.
    pub fn by(start: impl FnOnce(UnixStream, PipeWriter) -> io::Result<Option<Child>>) -> io::Result<Started> {
        let ((output, writer), (lifeline, theirs)) = (io::pipe()?, UnixStream::pair()?);
        Ok(Started { reaper: start(theirs, writer)?, lifeline, output })
    }
}

#[derive(Clone, Copy)]
pub struct ExitReport {
    /// The shell's wait status or, if negative, the number of the error that kept it from starting.
    pub status: i32,
    /// Whether any process of any command is still alive.
    pub others_live: bool,
}

impl ExitReport {
    pub const BYTES: usize = 5;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let [a, b, c, d] = self.status.to_ne_bytes();
        [a, b, c, d, self.others_live.into()]
    }

    pub fn parse(bytes: &[u8]) -> io::Result<ExitReport> {
        let [a, b, c, d, others] = *bytes else {
            return Err(io::Error::other("the process that watched over it was killed"));
        };
        match i32::from_ne_bytes([a, b, c, d]) {
            error @ ..0 => Err(io::Error::from_raw_os_error(error.saturating_neg())),
            status => Ok(ExitReport { status, others_live: others != 0 }),
        }
    }

    pub fn exit(self) -> Exit {
        let status = ExitStatus::from_raw(self.status);
        status.signal().map_or(Exit::Code(status.code().unwrap_or(1)), Exit::Signal)
    }
}

pub struct Running {
    /// The reaper is held until it has reported.
    reaper: Option<Child>,
    lifeline: tokio::net::UnixStream,
    /// The output is held until the command has ended.
    output: Option<pipe::Receiver>,
}

impl Running {
    pub fn of(Started { lifeline, output, reaper }: Started) -> io::Result<Running> {
        lifeline.set_nonblocking(true)?;
        let output = Some(pipe::Receiver::from_owned_fd(output.into())?);
        Ok(Running { reaper, lifeline: tokio::net::UnixStream::from_std(lifeline)?, output })
    }

    pub async fn finish(
        mut self,
        timeout: Duration,
        on_output: &mut dyn FnMut(&[u8]),
    ) -> io::Result<(Exit, ExitReport)> {
        let mut output = self.output.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut chunk = Vec::with_capacity(CHUNK);
        let mut report = [0; ExitReport::BYTES];
        let (mut open, mut timed_out) = (true, false);
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
        let report_length = loop {
            tokio::select! {
                biased;
                length = self.lifeline.read(&mut report) => break length?,
                () = &mut deadline => {
                    if std::mem::replace(&mut timed_out, true) {
                        break 0;
                    }
                    deadline.set(tokio::time::sleep(STOP_PATIENCE));
                    self.stop();
                }
                length = output.read_buf(&mut chunk), if open => match length? {
                    0 => open = false,
                    _ => {
                        on_output(&chunk);
                        chunk.clear();
                        // Endless output must leave room for signals and timers.
                        tokio::task::yield_now().await;
                    }
                },
            }
        };
        // What the pipe holds now is the command's, however long others go on writing.
        for _ in 0..rustix::io::ioctl_fionread(&output)?.div_ceil(CHUNK as u64) {
            rustix::io::read(&output, spare_capacity(&mut chunk))?;
            on_output(&chunk);
            chunk.clear();
        }
        let report = ExitReport::parse(&report[..report_length])?;
        if report.others_live && open {
            // A server that logs must find a reader, or it would block or die.
            tokio::spawn(async move {
                while output.read_buf(&mut chunk).await.is_ok_and(|length| length > 0) {
                    chunk.clear();
                    tokio::task::yield_now().await;
                }
            });
        }
        if let Some(mut reaper) = self.reaper.take() {
            tokio::task::spawn_blocking(move || reaper.wait());
        }
        Ok((if timed_out { Exit::TimedOut } else { report.exit() }, report))
    }

    fn stop(&self) {
        // Both fail only if the watcher has gone already. An unconfined program may have suspended its reaper.
        let _ = shutdown(&self.lifeline, Shutdown::Write);
        let _ = self.reaper.as_ref().map(|reaper| kill_process(Pid::from_child(reaper), Signal::CONT));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
        let _ = self.reaper.as_mut().map(Child::wait);
    }
}
