//! The runner's side of one command: its output, its timeout and its end.

use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::Exit;
use super::platform::{Jail, spawn_kept};

const CHUNK: usize = 64 * 1024;

pub struct Running {
    /// Until it has reported.
    keeper: Option<Child>,
    /// Shutting this tells the keeper to kill the command. It answers with the shell's wait status.
    lifeline: tokio::net::UnixStream,
    output: pipe::Receiver,
}

impl Running {
    pub fn spawn(shell: Command, jail: Option<&Jail>) -> io::Result<Running> {
        Self::spawn_with_stderr(shell, jail, None)
    }

    /// Without `stderr`, both streams are the output.
    pub fn spawn_with_stderr(
        mut shell: Command,
        jail: Option<&Jail>,
        stderr: Option<io::PipeWriter>,
    ) -> io::Result<Running> {
        let (reader, writer) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(reader.into())?;
        shell.stdout(writer.try_clone()?).stderr(stderr.unwrap_or(writer));
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let lifeline = tokio::net::UnixStream::from_std(ours)?;
        Ok(Running { keeper: Some(spawn_kept(shell, theirs.into(), jail)?), lifeline, output })
    }

    pub async fn finish(mut self, timeout: Duration, on_output: &mut dyn FnMut(&[u8])) -> io::Result<Exit> {
        let mut chunk = Vec::with_capacity(CHUNK);
        let mut status = [0; 4];
        let (mut open, mut timed_out) = (true, false);
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
        let status_length = loop {
            tokio::select! {
                biased;
                length = self.lifeline.read(&mut status) => break length?,
                () = &mut deadline, if !timed_out => {
                    timed_out = true;
                    self.stop();
                }
                length = self.output.read_buf(&mut chunk), if open => match length? {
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
        if let Some(mut keeper) = self.keeper.take_if(|_| status_length == status.len()) {
            // Its work is done, and the kernel takes a while to dismantle its mounts.
            tokio::task::spawn_blocking(move || keeper.wait());
        }
        self.drain(&mut chunk, on_output)?;
        if timed_out {
            return Ok(Exit::TimedOut);
        }
        if status_length != status.len() {
            return Err(io::Error::other("the process that watched over it was killed"));
        }
        let status = ExitStatus::from_raw(i32::from_ne_bytes(status));
        Ok(status.signal().map_or(Exit::Code(status.code().unwrap_or(1)), Exit::Signal))
    }

    /// Takes what the pipe holds now, without waiting for its end.
    fn drain(&self, chunk: &mut Vec<u8>, on_output: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        for _ in 0..rustix::io::ioctl_fionread(&self.output)?.div_ceil(CHUNK as u64) {
            rustix::io::read(&self.output, spare_capacity(chunk))?;
            on_output(chunk);
            chunk.clear();
        }
        Ok(())
    }

    fn stop(&self) {
        let Some(keeper) = &self.keeper else { return };
        // Both fail only if the keeper has gone already. An unconfined command may have suspended it.
        let _ = shutdown(&self.lifeline, Shutdown::Write);
        let _ = kill_process(Pid::from_child(keeper), Signal::CONT);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
        let _ = self.keeper.as_mut().map(Child::wait);
    }
}
