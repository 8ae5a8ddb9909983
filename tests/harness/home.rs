//! A temporary home, and the commands that run in it with nothing of this machine's environment.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{Daemon, Finished, Model, Provider, database, wait_until};

/// All that a skill under test finds on its `PATH`.
const PROGRAMS: [&str; 4] = ["cat", "env", "sleep", "ls"];

pub struct Errand {
    pub root: tempfile::TempDir,
    pub home: PathBuf,
    variables: BTreeMap<String, String>,
    poller: database::Poller,
}

impl Errand {
    /// With a database of its own in the tests' Postgres.
    pub fn new() -> Self {
        Self::on(&database::create())
    }

    /// With a database that has not been migrated.
    pub fn blank() -> Self {
        Self::on(&database::create_blank())
    }

    fn on(url: &str) -> Self {
        Self::private().with("DATABASE_URL", url).with("ERRAND_KEY", "a key that only tests use")
    }

    /// With no `DATABASE_URL`, so that it runs its own Postgres.
    pub fn private() -> Self {
        let root = tempfile::Builder::new().prefix("errand-").tempdir_in("/tmp").unwrap();
        let (home, bin) =
            (root.path().canonicalize().unwrap().join("home"), root.path().join("bin"));
        fs::create_dir(&bin).unwrap();
        let settings = [
            ("PATH", bin.to_str().unwrap()),
            ("HOME", root.path().to_str().unwrap()),
            ("TMPDIR", root.path().to_str().unwrap()),
            ("TZ", "UTC"),
            ("ERRAND_ALLOW_HOSTS", "127.0.0.1"),
            ("ERRAND_POSTGRES_BIN", database::BINARIES.to_str().unwrap()),
            ("ERRAND_TOKEN", "operator"),
        ];
        let variables = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let errand = Self { root, home, variables, poller: Default::default() };
        PROGRAMS.iter().fold(errand, |errand, program| errand.with_program(program))
    }

    /// An empty home that knows only the database and the key, as on another machine.
    pub fn elsewhere(&self) -> Self {
        let shared = ["DATABASE_URL", "ERRAND_KEY", "ERRAND_LEASE"]
            .into_iter()
            .filter_map(|name| self.variables.get_key_value(name));
        shared.fold(Self::private(), |other, (name, value)| other.with(name, value))
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub fn variable(&self, name: &str) -> &str {
        &self.variables[name]
    }

    pub fn with_program(self, program: &str) -> Self {
        let path = which::which(program).unwrap_or_else(|_| panic!("this test needs {program}"));
        std::os::unix::fs::symlink(path, self.root.path().join("bin").join(program)).unwrap();
        self
    }

    /// Points the connector `demo` at a provider.
    pub fn calling(self, provider: &Provider) -> Self {
        self.manifest(json!({ "http": { "base_url": provider.url } }));
        self
    }

    /// Makes `model` the only one available, as an OpenAI-compatible server.
    pub fn asking(self, model: &Model) -> Self {
        self.with("OPENAI_BASE_URL", &format!("{}/v1", model.url))
            .with("OPENAI_API_KEY", "sk-of-the-model")
            .with("OPENAI_MODEL", "small")
    }

    /// A path in the connector `demo`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.home.join("connectors/demo").join(path)
    }

    /// Writes a file of `demo`, all at once as an editor does.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let (draft, path) = (self.root.path().join("draft"), self.path(path));
        fs::create_dir_all(self.path(""))
            .and_then(|()| fs::create_dir_all(path.parent().unwrap()))
            .unwrap();
        fs::write(&draft, content).and_then(|()| fs::rename(draft, path)).unwrap();
    }

    pub fn manifest(&self, manifest: Value) {
        self.write("manifest.json", manifest.to_string());
    }

    /// Writes a skill of `demo` from frontmatter that is indented to suit the test.
    pub fn skill(&self, id: &str, frontmatter: &str) {
        let lines: Vec<&str> = frontmatter.lines().filter(|line| !line.trim().is_empty()).collect();
        let indent = lines[0].len() - lines[0].trim_start().len();
        let body: String = lines.iter().map(|line| format!("{}\n", &line[indent..])).collect();
        self.write(&format!("skills/{id}.md"), format!("---\n{body}---\n"));
    }

    /// Writes an llm skill of `demo`. `keys` are the rest of its frontmatter, as in a YAML `{…}`.
    pub fn llm_skill(&self, id: &str, keys: &str, prompt: &str) {
        self.write(
            &format!("skills/{id}.md"),
            format!("---\n{{ runner: llm, {keys} }}\n---\n{prompt}\n"),
        );
    }

    /// Describes an agent, and gives the value of its `Authorization` header.
    pub fn agent(&self, id: &str, yaml: &str) -> String {
        self.write(&format!("../../agents/{id}/agent.yml"), yaml);
        format!("Bearer {}", self.json(&format!("agents token {id}"))["token"].as_str().unwrap())
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// The records in a mirrored file. Every line must be whole.
    pub fn lines(&self, path: &str) -> Vec<Value> {
        self.read(path).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn meta(&self) -> Value {
        serde_json::from_str(&self.read("data/_meta.json")).unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        self.command_of(Path::new(env!("CARGO_BIN_EXE_errand")), line)
    }

    pub fn command_of(&self, program: &Path, line: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(line.split_whitespace())
            .env_clear()
            .envs(&self.variables)
            .env("ERRAND_HOME", &self.home);
        command.current_dir(self.root.path()).stdin(Stdio::null());
        command
    }

    /// The command under the shell's `ulimit`, with such options as `-d 1024`.
    pub fn limited(&self, ulimit: &str, line: &str) -> Command {
        let mut command = self.command_of(Path::new("/bin/sh"), "-c");
        command.arg(format!(r#"ulimit {ulimit}; exec "$0" "$@""#));
        command.arg(env!("CARGO_BIN_EXE_errand")).args(line.split_whitespace());
        command
    }

    /// [`Self::start`] under a `ulimit`.
    pub fn start_limited(&self, ulimit: &str, role: &str) -> Daemon {
        let mut command = self.limited(ulimit, &format!("{role} --listen 127.0.0.1:0"));
        Daemon::spawn(&mut command, self.root.path().join(format!("limited {role}.log"))).ready()
    }

    pub fn cli(&self, line: &str) -> Finished {
        self.command(line).output().unwrap().into()
    }

    pub fn cli_with_input(&self, line: &str, input: &str) -> Finished {
        let mut child = self
            .command(line)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.cli(&format!("{line} --json")).exits(0).json()
    }

    /// Runs a skill of `demo`, which must succeed.
    #[track_caller]
    pub fn run(&self, skill: &str) -> Value {
        self.json(&format!("run demo/{skill}"))
    }

    /// Runs a skill of `demo`, which must end in `state`, and gives its error.
    #[track_caller]
    pub fn run_to(&self, skill: &str, state: &str) -> String {
        let run = self.cli(&format!("run demo/{skill} --json")).exits(1).json();
        assert_eq!(run["state"], state, "{run}");
        run["error"].as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn fails(&self, skill: &str) -> String {
        self.run_to(skill, "failed")
    }

    /// Queues a skill of `demo`, and gives the run's id.
    #[track_caller]
    pub fn queue(&self, skill: &str) -> String {
        self.run(&format!("{skill} --no-wait"))["id"].as_str().unwrap().to_owned()
    }

    pub fn spawn(&self, line: &str) -> Daemon {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Daemon::spawn(
            &mut self.command(line),
            self.root.path().join(format!("{}.log", COUNT.fetch_add(1, Ordering::Relaxed))),
        )
    }

    /// Starts a role, on a free port.
    pub fn start(&self, role: &str) -> Daemon {
        self.spawn(&format!("{role} --listen 127.0.0.1:0")).ready()
    }

    fn database_url(&self) -> String {
        let chosen = self.variables.get("DATABASE_URL").cloned();
        chosen.or_else(|| database::private_url(&self.home)).unwrap()
    }

    pub fn try_sql(&self, sql: &str) -> sqlx::Result<Vec<String>> {
        database::try_query(&self.database_url(), sql)
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.try_sql(sql).unwrap()
    }

    fn try_count(&self, from: &str) -> sqlx::Result<usize> {
        let rows =
            self.poller.query(&self.database_url(), &format!("SELECT count(*) FROM {from}"))?;
        Ok(rows[0].parse().unwrap())
    }

    #[track_caller]
    pub fn count(&self, from: &str) -> usize {
        self.try_count(from).unwrap()
    }

    #[track_caller]
    pub fn await_count(&self, from: &str, count: usize) {
        wait_until(&format!("{count} of {from}"), || {
            self.try_count(from).is_ok_and(|found| found == count)
        });
    }

    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) {
        self.await_count(&format!("runs WHERE id = {id} AND state = '{state}'"), 1);
    }

    /// Makes every schedule due, as if the schedulers had been down for `downtime`.
    pub fn pretend_downtime(&self, downtime: &str) {
        self.sql(&format!("UPDATE schedules SET fired_through = now() - interval '{downtime}', next_at = now(); NOTIFY errand, 'published'"));
    }
}
