//! Against other people's programs, specifications and samples. `tests/interop/run` sets them up.

mod git;
mod gitea;
mod oauth;
mod plaid;
mod tls;
mod webhooks;

use std::path::PathBuf;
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
fn program(name: impl AsRef<std::ffi::OsStr>, errand: &Errand) -> Command {
    let mut command = Command::new(which::which(name).expect("this test's program is missing"));
    command
        .env_clear()
        .env("PATH", "/usr/local/bin:/usr/bin:/bin")
        .env("HOME", errand.root.path())
        .current_dir(errand.root.path());
    command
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
