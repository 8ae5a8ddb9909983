//! Against other people's programs, specifications and samples. `tests/interop/run` sets them up.

mod add;
mod agents;
mod banks;
mod browser;
mod caldav;
mod compose;
mod dashboard;
mod described;
mod drafts;
mod emulated;
mod events;
mod faketime;
mod filesystem;
mod finding;
mod git;
mod gitea;
mod github;
mod google;
mod guides;
mod install;
mod layout;
mod mail;
mod mantishub;
mod mcp_clients;
mod mcp_servers;
mod model;
mod oauth;
mod openapi;
mod pgbouncer;
mod plaid;
mod prevail;
mod proxy;
mod queue_guide;
mod rss;
mod running;
mod samples;
mod team;
mod terminal;
mod tls;
mod todoist;
mod tutorial;
mod up;
mod webhooks;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

fn under(variable: &str, path: &str) -> PathBuf {
    let path =
        PathBuf::from(std::env::var_os(variable).expect("run these through tests/interop/run"))
            .join(path);
    assert!(path.exists(), "this test needs {}", path.display());
    path
}

fn tool(path: &str) -> PathBuf {
    under("INTEROP_TOOLS", path)
}

fn spec(path: &str) -> PathBuf {
    under("INTEROP_SPECS", path)
}

/// An outside program, with nothing of this machine's environment but where the system's programs are.
/// The pinned Node.js comes before the system's.
fn program(name: impl AsRef<std::ffi::OsStr>, errand: &Errand) -> Command {
    let mut command = Command::new(which::which(name).expect("this test's program is missing"));
    command
        .env_clear()
        .env("PATH", format!("{}:/usr/bin:/bin", tool("node/bin").display()))
        .env("HOME", errand.root.path())
        .current_dir(errand.root.path());
    command
}

impl Errand {
    /// Puts a pinned npm program, such as `claude`, on the `PATH`, and Node.js with it.
    fn with_tool(self, name: &str) -> Self {
        assert_only_loopback();
        let bin = self.root.path().join("bin");
        for (name, folder) in [("node", "node/bin"), (name, "node_modules/.bin")] {
            if !bin.join(name).exists() {
                std::os::unix::fs::symlink(tool(folder).join(name), bin.join(name)).unwrap();
            }
        }
        self
    }
}

/// Has a script in this folder check exchanges, such as those of `shipped::exchanges`, against a
/// provider's description. It gets one on each line of stdin, and prints how many it has checked.
#[track_caller]
fn assert_described(script: &str, description: &[&Path], exchanges: &[Value]) {
    assert!(!exchanges.is_empty());
    let checked = check_described(script, description, exchanges).exits(0).stdout;
    assert_eq!(checked.trim(), exchanges.len().to_string());
}

fn check_described(script: &str, description: &[&Path], exchanges: &[Value]) -> Finished {
    let errand = Errand::private();
    let input = errand.root.path().join("exchanges");
    std::fs::write(&input, exchanges.iter().map(|line| format!("{line}\n")).collect::<String>())
        .unwrap();
    let interpreter = if script.ends_with(".py") { "python/bin/python" } else { "node/bin/node" };
    let mut checker = program(tool(interpreter), &errand);
    checker
        .env("NODE_PATH", tool("node_modules"))
        .arg(crate::shipped::source("tests/interop").join(script))
        .args(description)
        .stdin(std::fs::File::open(input).unwrap());
    checker.output().unwrap().into()
}

/// Starts emulate's version of a provider, and gives it with its URL.
fn emulate(errand: &Errand, service: &str, seed: &Value) -> (Daemon, String) {
    assert_only_loopback();
    let port = free_port();
    let url = format!("http://127.0.0.1:{port}");
    std::fs::write(errand.root.path().join("seed.json"), seed.to_string()).unwrap();
    let mut node = program("node", errand);
    node.arg(tool("node_modules/.bin/emulate")).args(["start", "--service", service]);
    node.args(["--seed", "seed.json", "--port", &port.to_string(), "--base-url", &url]);
    let server = Daemon::spawn(&mut node, errand.root.path().join("emulate.log"));
    await_port(port);
    (server, url)
}

/// An agent CLI must have no way to a real provider.
fn assert_only_loopback() {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    let is_isolated = routes.lines().skip(1).all(|route| route.starts_with("lo\t"));
    assert!(is_isolated, "run these through tests/interop/run, which takes the network away");
}

/// A real small model under llama-server, killed when dropped.
struct SmallModel {
    /// Without a path.
    url: String,
    _server: Daemon,
}

impl SmallModel {
    fn start(errand: &Errand) -> Self {
        let port = free_port();
        let mut server = program(tool("llama/bin/llama-server"), errand);
        server.arg("--model").arg(tool("small-model.gguf")).args(["--port", &port.to_string()]);
        server.args("--ctx-size 8192 --parallel 1 --threads 1 --temp 0 --jinja".split(' '));
        let server = Daemon::spawn(&mut server, errand.root.path().join("llama.log"));
        let url = format!("http://127.0.0.1:{port}");
        await_port(port);
        wait_until("the model to load", || http("GET", &format!("{url}/health"), &[], "").0 == 200);
        Self { url, _server: server }
    }
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    Finished::from(command.output().unwrap()).exits(0).stdout
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn await_port(port: u16) {
    wait_until("a server to listen", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
}
