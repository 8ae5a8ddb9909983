//! Idle clients, the limit of open files, and readiness.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::harness::*;

fn connect(server: &Daemon) -> TcpStream {
    let stream = TcpStream::connect(server.url("").split_once("//").unwrap().1).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    stream
}

fn status_line(stream: &mut TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line).into_owned()
}

fn readiness(server: &Daemon) -> (u16, String) {
    http("GET", &server.url("/readyz"), &[], "")
}

#[test]
fn idle_clients_are_dropped_but_not_a_caller_who_waits_or_a_proxy() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().calling(&provider);
    errand.skill("slow", "{ runner: api, http: { url: / } }");
    errand.skill("other", "{ runner: api, http: { url: / } }");
    let (server, secure) = (errand.start_limited("-n 128", "serve"), errand.start("server --tls"));
    let mut caller = connect(&server);
    let headers = "host: localhost\r\nauthorization: Bearer operator\r\nprefer: wait=300";
    write!(caller, "POST /v1/demo/slow HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    provider.await_count(1);

    let mut proxy = connect(&server);
    write!(proxy, "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    assert_eq!(status_line(&mut proxy), "HTTP/1.1 200");

    let (mut unfinished, mut silent) = (connect(&server), connect(&secure));
    write!(unfinished, "GET /healthz HTTP/1.1\r\nhost: loc").unwrap();
    let mut idle: Vec<_> = (0..120).map(|_| connect(&server)).collect();
    let other = errand.queue("other");
    provider.await_count(2);
    for stream in [&mut unfinished, &mut silent, &mut idle[0]] {
        stream.read_to_end(&mut Vec::new()).expect("the server closes it");
    }
    assert_eq!(readiness(&server).0, 200);
    write!(proxy, "GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").unwrap();
    let mut second = String::new();
    proxy.read_to_string(&mut second).unwrap();
    assert!(second.contains("HTTP/1.1 200"), "{second}");
    gate.open();
    assert_eq!(status_line(&mut caller), "HTTP/1.1 200");
    errand.await_state(&other, "succeeded");
    assert!(!server.log().contains("Too many open files"), "{}", server.log());
}

#[cfg(target_os = "linux")]
#[test]
fn the_limit_of_open_files_is_raised_but_not_for_programs() {
    let errand = Errand::new();
    errand.skill("limit", "{ runner: subprocess, command: 'ulimit -n' }");
    let run = errand.queue("limit");
    let worker = errand.start_limited("-S -n 200", "worker");
    errand.await_state(&run, "succeeded");
    assert_eq!(errand.sql("SELECT result FROM runs"), ["200"]);
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", worker.pid())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert!(files.split_whitespace().next().unwrap().parse::<u32>().unwrap() >= 1024, "{files}");
}

#[cfg(target_os = "linux")]
#[test]
fn tls_roots_that_could_not_be_loaded_are_tried_again() {
    let provider = Provider::replaying([json!({})]);
    let errand = Errand::new().calling(&provider);
    let roots = errand.root.path().join("roots.pem");
    let errand = errand.with("SSL_CERT_FILE", roots.to_str().unwrap());
    errand.skill("get", "{ runner: api, budget: { attempts: 9 }, http: { url: / } }");
    let run = errand.queue("get");
    let _worker = errand.start("worker");
    errand.await_count("audit WHERE detail LIKE '%install CA certificates%' AND run > 0", 1);
    std::fs::write(roots, errand_server::tls::Identity::generate("roots").unwrap()).unwrap();
    errand.await_state(&run, "succeeded");
}

#[test]
fn a_wrong_token_is_refused_before_the_body_is_sent() {
    let errand = Errand::new();
    errand.skill("open", "{ runner: store, trigger: webhook }");
    let server = errand.start("server");
    for path in ["/hooks/demo/open", "/v1/demo/open", "/mcp", "/api/markdown"] {
        let mut stream = connect(&server);
        let headers = "host: localhost\r\nauthorization: Bearer guess\r\ncontent-length: 26000000";
        write!(stream, "POST {path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        assert_eq!(status_line(&mut stream), "HTTP/1.1 401", "{path}");
    }
}

#[test]
fn a_server_is_not_ready_while_its_database_is_read_only() {
    let errand = Errand::new();
    errand.skill("note", "runner: store");
    let server = errand.start("server");
    let set_read_only = |value: &str| {
        let name = &errand.sql("SELECT current_database()")[0];
        let alter = format!("ALTER DATABASE {name} SET default_transaction_read_only = {value}");
        errand.sql(&format!("BEGIN READ WRITE; {alter}; COMMIT"));
    };
    let headers = [("authorization", "Bearer operator"), ("prefer", "respond-async")];
    let call = || server.post("/v1/demo/note", &headers, "{}").0;
    set_read_only("on");
    errand.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = user AND pid <> pg_backend_pid()",
    );
    wait_until("it to be not ready", || readiness(&server).1.contains("takes no writes"));
    assert_eq!((readiness(&server).0, call()), (503, 503));
    set_read_only("off");
    wait_until("it to be ready", || readiness(&server).0 == 200);
    wait_until("it to take a call", || call() == 202);
}

/// Filling a real disk takes privileges, so triggers give Postgres's error wherever space is needed.
#[test]
fn a_server_is_not_ready_while_the_disk_of_its_database_is_full() {
    let errand = Errand::private();
    errand.skill("note", "runner: store");
    let server = errand.start("server");
    let headers = [("authorization", "Bearer operator"), ("prefer", "respond-async")];
    let call = || server.post("/v1/demo/note", &headers, "{}").0;
    let raise = "LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'";
    errand.sql(&format!(
        "CREATE FUNCTION no_row() RETURNS trigger {raise};
        CREATE FUNCTION no_table() RETURNS event_trigger {raise};
        CREATE TRIGGER no_row BEFORE INSERT ON run_data EXECUTE FUNCTION no_row();
        CREATE EVENT TRIGGER no_table ON ddl_command_start WHEN TAG IN ('CREATE TABLE AS')
        EXECUTE FUNCTION no_table()"
    ));
    assert_eq!(call(), 503);
    let (status, reply) = readiness(&server);
    assert_eq!(status, 503);
    assert_has(reply, "its disk is full");
    errand.sql("DROP FUNCTION no_row, no_table CASCADE");
    assert_eq!((readiness(&server).0, call()), (200, 202));
}
