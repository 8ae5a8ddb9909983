//! A Postgres server that a test starts itself, so that it can be killed, copied or promoted.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;
/// Only processes are killed here, and they lose nothing that they have written.
const SETTINGS: &str = "
listen_addresses = ''
fsync = off
full_page_writes = off
wal_init_zero = off
jit = off
shared_preload_libraries = 'plpgsql'
shared_buffers = 32MB
dynamic_shared_memory_type = mmap
max_wal_size = 128MB
wal_keep_size = 128MB
wal_retrieve_retry_interval = 200ms
log_checkpoints = off
";

pub struct Server {
    process: Option<Daemon>,
    variables: Vec<(String, String)>,
    /// Has its data, its socket and its log.
    folder: tempfile::TempDir,
}

impl Server {
    /// With an empty database `campaign`, which belongs to `tester`.
    pub fn create(variables: &[(&str, &str)]) -> Self {
        let mut server = Self::empty(variables);
        server.run(
            "initdb",
            "-D data -U admin -A trust -E UTF8 --no-locale --no-sync --wal-segsize=1",
        );
        let settings = server.folder().join("data/postgresql.conf");
        let mut settings = fs::OpenOptions::new().append(true).open(settings).unwrap();
        settings.write_all(SETTINGS.as_bytes()).unwrap();
        server.start();
        let url = server.url("admin", "postgres");
        for sql in [
            "CREATE ROLE tester LOGIN; ALTER ROLE tester SET search_path = errand",
            "CREATE DATABASE campaign OWNER tester",
            // Each new standby would copy them.
            "UPDATE pg_database SET datistemplate = false",
            "DROP DATABASE template0",
            "DROP DATABASE template1",
        ] {
            try_query(&url, sql).unwrap();
        }
        server
    }

    /// A standby that streams from this server.
    pub fn replicate(&self) -> Self {
        let mut standby = Self::empty(&[]);
        let from = self.folder().display();
        let quickly = "-c fast -X fetch --no-sync --no-manifest --no-estimate-size";
        standby.run("pg_basebackup", &format!("-D data -h {from} -U admin -R {quickly}"));
        standby.start();
        standby
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self, user: &str, database: &str) -> String {
        format!("postgres://{user}@localhost/{database}?host={}", self.folder().display())
    }

    /// As the superuser.
    pub fn sql(&self, sql: &str) -> Vec<String> {
        try_query(&self.url("admin", "campaign"), sql).unwrap()
    }

    pub fn log(&self) -> PathBuf {
        self.folder().join("postgres.log")
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Postgres refuses to start while any process of a killed one is left, so this keeps trying.
    pub fn start(&mut self) {
        wait_until("Postgres to start", || {
            if self.process.as_ref().is_none_or(|process| !is_alive(process.pid())) {
                let line = format!("-D data -k {}", self.folder().display());
                let mut postgres = self.command("postgres", &line);
                self.process = Some(Daemon::spawn(&mut postgres, self.log()));
            }
            try_query(&self.url("admin", "postgres"), "SELECT 1").is_ok()
        });
    }

    fn empty(variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::Builder::new().prefix("errand-pg-").tempdir_in("/tmp").unwrap();
        std::os::unix::fs::chown(folder.path(), user(), user()).unwrap();
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        Self { process: None, variables: variables.collect(), folder }
    }

    fn run(&self, program: &str, line: &str) {
        Finished::from(self.command(program, line).output().unwrap()).exits(0);
    }

    fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(BINARIES.join(program));
        command.args(line.split(' ')).current_dir(self.folder());
        command.env_clear().envs(self.variables.clone()).env("TZ", "UTC");
        if let Some(user) = user() {
            command.uid(user).gid(user);
        }
        command
    }
}

impl Drop for Server {
    /// Postgres ends its other processes and frees its shared memory before its folder goes.
    fn drop(&mut self) {
        if let Some(process) = self.process.as_mut().filter(|process| is_alive(process.pid())) {
            process.signal(Signal::QUIT);
            process.exit_code();
        }
    }
}

fn user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY)
}
