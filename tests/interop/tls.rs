//! HTTPS to a server whose certificate comes from a private authority.

use super::*;

#[test]
fn a_private_authority_is_trusted_only_through_ssl_cert_file() {
    let (errand, port) = (Errand::new(), free_port());
    let openssl = |line: &str| output_of(program("openssl", &errand).args(line.split(' ')));
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    openssl(&format!("{new} -subj /CN=authority -keyout ca.key -out ca.pem"));
    openssl(&format!(
        "{new} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    ));
    let mut server = program("openssl", &errand);
    server.args(
        format!("s_server -www -accept 127.0.0.1:{port} -cert server.pem -key server.key")
            .split(' '),
    );
    let _server = Daemon::spawn(&mut server, errand.root.path().join("tls.log"));
    await_port(port);
    errand.skill("get", &format!("{{ runner: api, budget: {{ attempts: 1 }}, http: {{ url: 'https://127.0.0.1:{port}/' }} }}"));
    assert_has(errand.fails("get"), "certificate");
    let authority = errand.root.path().join("ca.pem");
    assert_has(
        &errand.with("SSL_CERT_FILE", authority.to_str().unwrap()).run("get")["result"],
        "s_server",
    );
}
