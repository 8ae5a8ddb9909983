//! Starts a program, and sees to it that nothing of it is left afterwards.

use std::ffi::{OsStr, OsString};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use errand_connector::expr::Scope;
use errand_connector::{Object, Script, skill};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::task::JoinHandle;

use crate::scopes::Credentials;
use crate::{Secrets, Stop};

const SHELL: &str = "/bin/sh";
const STDERR_TAIL_BYTES: usize = 16 << 10;
/// How long a program whose output was refused has to end by itself and say why.
const GRACE: Duration = Duration::from_millis(200);

/// Where skills' programs are looked for.
pub fn search_path() -> OsString {
    std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

/// A private folder with the skill's scripts and its declared `auth/` files.
pub(super) struct Workspace<'c> {
    folder: tempfile::TempDir,
    credentials: &'c Credentials,
}

impl<'c> Workspace<'c> {
    pub fn new(scripts: &[Script], credentials: &'c Credentials) -> Result<Self, Stop> {
        let scripts = scripts.iter().map(|script| {
            (&script.path, &script.content, if script.executable { 0o700 } else { 0o600 })
        });
        let files = credentials
            .iter()
            .filter(|(name, _)| name.contains('/'))
            .map(|(name, value)| (name, value, 0o600));
        let create = || -> io::Result<_> {
            let folder = tempfile::Builder::new()
                .prefix("errand-run-")
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir()?;
            for (path, content, mode) in scripts.chain(files) {
                let path = folder.path().join(path);
                fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
                OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(mode)
                    .open(path)?
                    .write_all(content)?;
            }
            Ok(folder)
        };
        Ok(Self {
            folder: create()
                .map_err(|error| Stop::Retry(format!("cannot make a scratch folder: {error}")))?,
            credentials,
        })
    }

    pub fn command(&self, spec: &skill::Command, scope: &Scope) -> Result<Command, Stop> {
        let (words, values) = match spec {
            skill::Command::Arguments(words) => (
                words
                    .iter()
                    .map(|word| word.text(&Value::Null, scope))
                    .collect::<Result<_, _>>()?,
                Vec::new(),
            ),
            skill::Command::Shell(script) => {
                let shell = script.shell(scope)?;
                (vec![SHELL.to_owned(), "-c".to_owned(), shell.script], shell.variables)
            }
        };
        let folder = self.folder.path();
        let mut command = Command::new(if words[0].contains('/') {
            folder.join(&words[0])
        } else {
            words[0].clone().into()
        });
        let variables = self.credentials.iter().filter(|(name, _)| !name.contains('/'));
        command.args(&words[1..]).current_dir(folder).env_clear();
        command.env("PATH", search_path());
        command.env("HOME", folder).env("TMPDIR", folder).env("LANG", "C.UTF-8");
        command.envs(variables.map(|(name, value)| (name, OsStr::from_bytes(value)))).envs(values);
        Ok(command)
    }
}

pub(super) struct Process {
    child: Child,
    stdout: ChildStdout,
    stderr: JoinHandle<Vec<u8>>,
    /// Leads the process group, and kills it when its input closes: when this is dropped, or
    /// when the worker dies, however it does.
    reaper: Child,
}

pub(super) struct Exit {
    /// `None` if Errand stopped the program.
    status: Option<ExitStatus>,
    stderr: Vec<u8>,
}

impl Process {
    pub fn start(mut command: Command, inputs: &Object) -> Result<Self, Stop> {
        let program = command.as_std().get_program().display().to_string();
        let mut spawn = || -> io::Result<Self> {
            let mut reaper = Command::new(SHELL);
            reaper
                .args(["-c", "trap '' HUP INT TERM; read _; kill -KILL 0"])
                .env_clear()
                .process_group(0);
            let reaper =
                reaper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            command.process_group(reaper.id().unwrap_or(0).cast_signed()).kill_on_drop(true);
            let mut child = command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
            let ((mut stdin, stdout), stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
            let inputs = format!("{}\n", Value::from(inputs.clone()));
            tokio::spawn(async move { stdin.write_all(inputs.as_bytes()).await });
            Ok(Self { child, stdout, stderr: tokio::spawn(tail(stderr)), reaper })
        };
        spawn().map_err(|error| {
            let message = format!("cannot start `{program}`: {error}");
            // A script that was just written is busy while another thread's fork still holds it open.
            if matches!(error.kind(), io::ErrorKind::ExecutableFileBusy | io::ErrorKind::WouldBlock)
            {
                Stop::Retry(message)
            } else {
                Stop::Fail(message)
            }
        })
    }

    /// Adds to `buffer`, and says whether there is more to come.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> Result<bool, Stop> {
        buffer.reserve(64 << 10);
        loop {
            tokio::select! {
                biased;
                read = self.stdout.read_buf(buffer) => return Ok(read.map_err(lost)? > 0),
                // What it left running must not hold the pipe open.
                _ = self.child.wait(), if self.reaper.stdin.is_some() => self.reaper.stdin = None,
            }
        }
    }

    pub async fn finish(mut self, read_to_end: bool) -> Result<Exit, Stop> {
        let status = if read_to_end {
            Some(self.child.wait().await)
        } else {
            tokio::time::timeout(GRACE, self.child.wait()).await.ok()
        };
        // Waiting closes its input first.
        self.reaper.wait().await.map_err(lost)?;
        let stderr = tokio::time::timeout(GRACE, self.stderr)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
        Ok(Exit { status: status.transpose().map_err(lost)?, stderr })
    }
}

impl Exit {
    /// Whether the program ended by itself, so that it had its say on what it did.
    pub fn is_orderly(&self) -> bool {
        self.status.is_some_and(|status| status.code().is_some())
    }

    pub fn check(&self, secrets: &Secrets) -> Result<(), Stop> {
        const TEMPORARY_FAILURE: i32 = 75;
        let Some(status) = self.status.filter(|status| !status.success()) else { return Ok(()) };
        let said = secrets.in_messages.text(&String::from_utf8_lossy(&self.stderr));
        let lines: Vec<&str> = said.trim().lines().collect();
        let last_lines: String = lines[lines.len().saturating_sub(5)..]
            .iter()
            .map(|line| format!("\n{}", secrets.excerpt(line.as_bytes())))
            .collect();
        Err(match status.code() {
            // sysexits.h, and a shell's codes for a program that it cannot run.
            Some(code @ (64..=78 | 126 | 127)) if code != TEMPORARY_FAILURE => {
                Stop::Fail(format!("the program exited with status {code}{last_lines}"))
            }
            Some(code) => Stop::Retry(format!("the program exited with status {code}{last_lines}")),
            None => Stop::Retry(format!(
                "the program was killed by signal {}{last_lines}",
                status.signal().unwrap_or_default()
            )),
        })
    }
}

async fn tail(mut stderr: ChildStderr) -> Vec<u8> {
    let mut tail = Vec::with_capacity(4 * STDERR_TAIL_BYTES);
    while stderr.read_buf(&mut tail).await.is_ok_and(|read| read > 0) {
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    tail
}

fn lost(error: io::Error) -> Stop {
    Stop::Retry(format!("lost touch with the program: {error}"))
}
