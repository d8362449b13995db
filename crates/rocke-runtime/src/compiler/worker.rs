//! The host's end of one worker process.

use std::io::{self, BufReader, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, process};

use rocke_arch::host::{self, POLL_INTERVAL};
use rocke_sys::protocol::{Reply, Request, read_reply};
use tempfile::TempDir;

use super::CompileError;
use super::spawn::Recipe;

/// How much of the end of a compiler's log is kept.
const LOG_BYTES: usize = 16 << 10;

/// A worker's reply, and what the compiler logged on the way to it.
pub struct Answer {
    pub reply: Reply,
    pub log: String,
}

/// A running worker. After an error it is of no more use.
#[derive(Debug)]
pub struct Worker {
    child: Child,
    socket: UnixStream,
    /// `None` once it has closed.
    log_pipe: Option<PipeReader>,
    log: Vec<u8>,
    scratch: Option<TempDir>,
    host: u32,
}

impl Worker {
    /// Starts a worker and waits until it has tried to load its compiler. The answer is the compiler's version.
    pub fn start(recipe: &Recipe) -> Result<(Self, Answer), CompileError> {
        let spawn = || {
            let (socket, theirs) = UnixStream::pair()?;
            socket.set_read_timeout(Some(recipe.timeout))?;
            socket.set_write_timeout(Some(recipe.timeout))?;
            let (log_pipe, log_writer) = io::pipe()?;
            let scratch = recipe.scratch()?;
            let (child, program) =
                recipe.spawn(theirs, log_writer, scratch.as_ref().map(TempDir::path))?;
            let log_pipe = Some(log_pipe);
            io::Result::Ok((
                Self {
                    child,
                    socket,
                    log_pipe,
                    log: Vec::new(),
                    scratch,
                    host: process::id(),
                },
                program,
            ))
        };
        let (mut worker, _program) =
            spawn().map_err(|error| CompileError::Spawn(error.to_string()))?;
        let answer = worker
            .receive(recipe.timeout)
            .map_err(|error| worker.failure(&error, recipe))?;
        Ok((worker, answer))
    }

    pub fn ask(&mut self, request: &Request, recipe: &Recipe) -> Result<Answer, CompileError> {
        // `UnixStream` sends with `MSG_NOSIGNAL`, so a dead worker cannot raise SIGPIPE in a C host.
        let sent = request.write_to(&self.socket);
        sent.and_then(|()| self.receive(recipe.timeout))
            .map_err(|error| self.failure(&error, recipe))
    }

    /// Whether an idle worker can take a job: something else may have killed it, or cleaned its directory away.
    pub fn is_ready(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
            && self.scratch.as_ref().is_none_or(|dir| dir.path().is_dir())
    }

    /// Whether it was killed or crashed, rather than exiting by its own choice.
    pub fn ended_by_signal(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(Some(status)) if status.signal().is_some())
    }

    /// The shared libraries that it has loaded.
    pub fn libraries(&self) -> Vec<PathBuf> {
        let maps =
            fs::read_to_string(format!("/proc/{}/maps", self.child.id())).unwrap_or_default();
        let code = maps.lines().filter(|line| line.contains(" r-xp "));
        let paths = code.filter_map(|line| line.find('/').map(|start| &line[start..]));
        let mut libraries: Vec<_> = paths
            .filter(|path| !path.contains("rocke-worker"))
            .map(PathBuf::from)
            .collect();
        libraries.sort();
        libraries.dedup();
        libraries
    }

    /// Waits for a reply, and drains the log meanwhile so that a talkative compiler never blocks.
    fn receive(&mut self, timeout: Duration) -> io::Result<Answer> {
        let start = Instant::now();
        loop {
            let remaining = timeout
                .checked_sub(start.elapsed())
                .ok_or(io::ErrorKind::TimedOut)?;
            // An interruption drops this worker, which ends its process.
            host::checkpoint();
            if self.wait(remaining.min(POLL_INTERVAL))? {
                let reply = read_reply(BufReader::new(&self.socket))?;
                return Ok(Answer {
                    reply,
                    log: self.take_log(),
                });
            }
        }
    }

    /// Reads some of the log if there is any. Otherwise says whether the socket is readable.
    fn wait(&mut self, timeout: Duration) -> io::Result<bool> {
        let watch = |fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        };
        let mut fds = [
            self.socket.as_raw_fd(),
            self.log_pipe.as_ref().map_or(-1, AsRawFd::as_raw_fd),
        ]
        .map(watch);
        // SAFETY: the length is the array's, and `poll` ignores a negative descriptor.
        if unsafe {
            libc::poll(
                fds.as_mut_ptr(),
                2,
                timeout.as_millis().clamp(1, 60_000) as i32,
            )
        } < 0
        {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::Interrupted {
                Ok(false)
            } else {
                Err(error)
            };
        }
        let Some(pipe) = self.log_pipe.as_mut().filter(|_| fds[1].revents != 0) else {
            return Ok(fds[0].revents != 0);
        };
        let mut chunk = [0; 4096];
        match pipe.read(&mut chunk)? {
            0 => self.log_pipe = None,
            size => self.log.extend(&chunk[..size]),
        }
        self.log.drain(..self.log.len().saturating_sub(LOG_BYTES));
        Ok(false)
    }

    fn take_log(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.log)).into_owned()
    }

    /// Ends the process. One that is already dying keeps its own status.
    fn stop(&mut self) -> io::Result<ExitStatus> {
        // This fails if the host has reaped the worker, whose id may by now be another process's.
        self.child.try_wait()?;
        self.child.kill()?;
        self.child.wait()
    }

    fn failure(&mut self, error: &io::Error, recipe: &Recipe) -> CompileError {
        let status = self
            .stop()
            .map_or_else(|_| error.to_string(), |status| status.to_string());
        // A failed write leaves its last words unread. A pipe holds at most this many chunks.
        for _ in 0..16 {
            if self.wait(Duration::ZERO).unwrap_or(true) {
                break;
            }
        }
        let (library, log) = (recipe.library.clone(), self.take_log());
        match error.kind() {
            io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => CompileError::TimedOut {
                library,
                limit: recipe.timeout,
                log,
            },
            _ => CompileError::Died {
                library,
                status,
                log,
            },
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.host == process::id() {
            let _ = self.stop();
        } else {
            // This is a fork of the host, which still uses the worker and its directory.
            let _ = self.scratch.take().map(TempDir::keep);
        }
    }
}
