//! The process in which candidates run, so that one that faults or hangs costs only itself.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rocke::tune::Outcome;

pub struct Worker {
    command: Command,
    timeout: Duration,
    running: Option<(Child, Receiver<String>)>,
}

impl Worker {
    pub fn new(command: Command, timeout: Duration) -> Worker {
        Worker {
            command,
            timeout,
            running: None,
        }
    }

    /// The outcome of one candidate. After a failure to answer, the next one gets a new process.
    pub fn ask(&mut self, candidate: &str) -> io::Result<Outcome> {
        let (mut child, lines) = self.running.take().map_or_else(|| self.start(), Ok)?;
        // If it has died, its last words say why.
        let _ = writeln!(child.stdin.as_mut().expect("it was piped"), "{candidate}");
        let mut said = Vec::new();
        let end = loop {
            match lines.recv_timeout(self.timeout) {
                Ok(line) => match serde_json::from_str(&line) {
                    Ok(outcome) => {
                        self.running = Some((child, lines));
                        return Ok(outcome);
                    }
                    Err(_) => said.push(line),
                },
                Err(RecvTimeoutError::Disconnected) => {
                    break format!("its process ended ({})", child.wait()?);
                }
                Err(RecvTimeoutError::Timeout) => {
                    child.kill()?;
                    // A process that is stuck in the GPU's driver outlives even a kill, so nothing
                    // waits for it here.
                    thread::spawn(move || child.wait());
                    break format!("it did not end within {:?}", self.timeout);
                }
            }
        };
        said.insert(0, end);
        Ok(Outcome::Failed(said.join("\n")))
    }

    fn start(&mut self) -> io::Result<(Child, Receiver<String>)> {
        let (output, input) = io::pipe()?;
        let (sender, lines) = mpsc::channel();
        let child = self
            .command
            .stdin(Stdio::piped())
            .stdout(input.try_clone()?)
            .stderr(input)
            .spawn();
        // The command would keep the pipe open, and the child's death would go unseen.
        self.command.stdout(Stdio::null()).stderr(Stdio::null());
        thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok((child?, lines))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_candidate_that_faults_or_hangs_costs_only_itself() {
        let script = r#"while read c; do case $c in
            fault) echo "page fault" >&2; kill -SEGV $$;;
            hang) exec sleep 600;;
            *) echo '{"microseconds": 5.0}';; esac; done"#;
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        let mut worker = Worker::new(command, Duration::from_secs(60));
        let failure = |outcome| {
            if let Ok(Outcome::Failed(why)) = outcome {
                why
            } else {
                panic!("{outcome:?}")
            }
        };

        assert_eq!(worker.ask("good").unwrap(), Outcome::Microseconds(5.0));
        let why = failure(worker.ask("fault"));
        assert!(
            why.contains("SIGSEGV") && why.contains("page fault"),
            "{why}"
        );
        worker.timeout = Duration::from_millis(20);
        assert!(failure(worker.ask("hang")).contains("did not end"));
        worker.timeout = Duration::from_secs(60);
        assert_eq!(worker.ask("good").unwrap(), Outcome::Microseconds(5.0));
    }
}
