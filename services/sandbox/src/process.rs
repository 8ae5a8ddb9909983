//! A running program, as the worker sees it through the program's keeper.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::keeper::{Message, Plan, Refusal, Report, Termination};
use super::{Confinement, Error, Kernel, Launch, Sandbox, Workspace, search_path};

/// How long a program whose output was refused has to end by itself and say why.
const GRACE: Duration = Duration::from_millis(200);

pub struct Process {
    stdin: Option<ChildStdin>,
    stdout: ChildStdout,
    printed: u64,
    log: Option<mpsc::Receiver<String>>,
    report: JoinHandle<Result<Report, Error>>,
    /// The keeper kills everything once this closes: when it is dropped, or when the worker dies.
    lifeline: OwnedWriteHalf,
}

pub struct Exit(Report);

impl Process {
    pub async fn start(
        launch: Launch,
        workspace: &Workspace,
        confinement: Confinement,
    ) -> Result<Self, Error> {
        Self::spawn(launch, workspace, confinement.kernel).await
    }

    /// Starts a program with no sandbox. It is still held to the limits and cleaned up.
    pub async fn unconfined(launch: Launch, workspace: &Workspace) -> Result<Self, Error> {
        Self::spawn(launch, workspace, None).await
    }

    async fn spawn(
        mut launch: Launch,
        workspace: &Workspace,
        kernel: Option<Kernel>,
    ) -> Result<Self, Error> {
        let (sandbox, folder) = (Sandbox::get()?, workspace.path());
        let basics = [
            ("PATH", search_path()),
            ("HOME", folder.into()),
            ("TMPDIR", folder.into()),
            ("LANG", "C.UTF-8".into()),
        ];
        let basics = basics.into_iter().map(|(name, value)| (name.to_owned(), value));
        launch.variables.splice(..0, basics.chain(workspace.variables.clone()));
        let plan = Plan {
            launch,
            folder: folder.into(),
            policy: sandbox.settings.policy.clone(),
            kernel,
            open_files: crate::open_files::original_limit(),
        };
        let plan = serde_json::to_string(&plan).map_err(|error| {
            Error::Permanent(format!("cannot start `{}`: {error}", plan.launch.program))
        })?;

        let spawn = || -> io::Result<_> {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            let mut keeper = sandbox.helper();
            keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(OwnedFd::from(theirs));
            Ok((keeper.spawn()?, UnixStream::from_std(ours)?.into_split()))
        };
        let (mut keeper, (replies, mut lifeline)) = spawn().map_err(lost)?;
        lifeline.write_all((plan + "\n").as_bytes()).await.map_err(lost)?;
        let (mut replies, (logged, log)) = (BufReader::new(replies), mpsc::channel(1));
        match receive(&mut replies).await? {
            Some(Refusal { message, is_transient: true }) => Err(Error::Transient(message)),
            Some(Refusal { message, .. }) => Err(Error::Permanent(message)),
            None => Ok(Self {
                stdin: keeper.stdin.take(),
                stdout: keeper.stdout.take().expect("it was piped"),
                printed: 0,
                log: Some(log),
                report: tokio::spawn(listen(replies, logged)),
                lifeline,
            }),
        }
    }

    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.stdin.take()
    }

    /// Standard error as it comes, in whole lines and not redacted. Take it before the first
    /// [`Self::read`], and receive from it until it closes.
    pub fn take_log(&mut self) -> Option<mpsc::Receiver<String>> {
        self.log.take()
    }

    /// Writes standard input in the background, and closes it.
    pub fn feed(&mut self, bytes: impl Into<Vec<u8>>) {
        if let Some(mut stdin) = self.take_stdin() {
            let bytes = bytes.into();
            tokio::spawn(async move { stdin.write_all(&bytes).await });
        }
    }

    /// Adds to `buffer`, and says whether there is more to come.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> Result<bool, Error> {
        self.log = None;
        buffer.reserve(64 << 10);
        let read = self.stdout.read_buf(buffer).await.map_err(lost)?;
        self.printed += read as u64;
        let most = Sandbox::get()?.settings.policy.disk_mib;
        if self.printed > most << 20 {
            return Err(Error::Permanent(format!(
                "the program printed more than the limit of {most} MiB; print less, or raise \
                sandbox_disk"
            )));
        }
        Ok(read > 0)
    }

    /// Returns once all of the program's processes have exited.
    pub async fn finish(mut self, read_to_end: bool) -> Result<Exit, Error> {
        (self.stdin, self.log) = (None, None);
        let report = if read_to_end {
            self.report.await
        } else if let Ok(report) = tokio::time::timeout(GRACE, &mut self.report).await {
            report
        } else {
            drop(self.lifeline);
            self.report.await
        };
        report.map_err(lost)?.map(Exit)
    }
}

impl Exit {
    /// Whether the program exited by itself, so that its status can be believed.
    pub fn is_orderly(&self) -> bool {
        self.code().is_some()
    }

    pub fn code(&self) -> Option<i32> {
        if let Termination::Code(code) = self.0.ending { Some(code) } else { None }
    }

    /// The end of standard error, not redacted.
    pub fn log(&self) -> &str {
        &self.0.stderr
    }

    /// Fails unless the program exited with status 0 or was stopped by its caller.
    pub fn status(&self) -> Result<(), Error> {
        const TEMPORARY_FAILURE: i32 = 75;
        Err(match &self.0.ending {
            Termination::Code(0) | Termination::Dismissed => return Ok(()),
            Termination::Code(code @ TEMPORARY_FAILURE) => {
                Error::Unavailable(format!("the program exited with status {code}"))
            }
            // sysexits.h, and a shell's codes for a program that it cannot run.
            Termination::Code(code @ (64..=78 | 126 | 127)) => {
                Error::Permanent(format!("the program exited with status {code}"))
            }
            Termination::Code(code) => {
                Error::Transient(format!("the program exited with status {code}"))
            }
            Termination::Signal(signal) => {
                Error::Transient(format!("the program was killed by signal {signal}"))
            }
            Termination::Excess(excess) => Error::Permanent(format!("the program {excess}")),
        })
    }
}

async fn listen(
    mut replies: BufReader<OwnedReadHalf>,
    log: mpsc::Sender<String>,
) -> Result<Report, Error> {
    loop {
        let message: Message = receive(&mut replies).await?;
        match message {
            Message::Log(lines) => drop(log.send(lines).await),
            Message::Report(report) => return Ok(report),
        }
    }
}

async fn receive<T: DeserializeOwned>(replies: &mut BufReader<OwnedReadHalf>) -> Result<T, Error> {
    let mut line = String::new();
    replies.read_line(&mut line).await.map_err(lost)?;
    serde_json::from_str(&line).map_err(|_| lost("its keeper ended early"))
}

fn lost(error: impl std::fmt::Display) -> Error {
    Error::Transient(format!("lost touch with the program: {error}"))
}
