//! `errand auth login`: the authorization-code flow with PKCE.

use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow};
use errand_connector::expr::Scope;
use errand_egress::oauth::{Consent, Grant};
use errand_server::callback;
use errand_store::Instance;
use errand_worker::tokens::TokenSource;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::Url;

use crate::exit;
use crate::output::say;
use crate::session::Session;

const PATIENCE: Duration = Duration::from_secs(300);

pub async fn login(session: &Session, instance: &Instance, no_browser: bool) -> anyhow::Result<()> {
    let (settings, manifest) = (
        session.store.instance(instance).await?,
        super::instances::manifest(session, instance).await?,
    );
    let (client, config) = (session.client(), manifest.config_with(&settings.config.0));
    let source = TokenSource::new(&session.store, &client, instance, &manifest, &config)
        .await
        .map_err(|stop| exit::invalid(stop.message()))?;
    let spec = &source.spec;
    let auth_url = spec.auth_url.as_ref().ok_or_else(|| {
        exit::invalid(format_args!("{instance} uses client credentials, so it needs no login"))
    })?;
    let auth_url =
        Url::parse(&auth_url.url(&serde_json::Value::Null, &Scope::of_config(&config))?).ok();
    let auth_url = auth_url
        .filter(|url| url.scheme().starts_with("http"))
        .ok_or_else(|| exit::invalid("`oauth.auth_url` must be an http or https URL"))?;

    let port = spec.redirect_port.unwrap_or(0);
    let listener = TcpListener::bind(("127.0.0.1", port))
        .await
        .with_context(|| format!("cannot listen on port {port}, the manifest's `redirect_port`"))?;
    let consent = Consent::new(Url::parse(&format!(
        "http://{}/{}",
        listener.local_addr()?,
        spec.redirect_path.trim_start_matches('/')
    ))?);
    let url = consent.url(auth_url, &source.app, &spec.auth_params);
    let (sender, mut codes) = mpsc::channel(1);
    callback::listen(listener, consent.state.clone(), sender.clone());
    take_pasted(consent.state.clone(), sender);
    say(format_args!("Open this address, and allow access:\n\n{url}\n"));
    say(
        "If that browser is on another machine, its last page will fail to load: paste that page's address here.",
    );
    if !no_browser && std::io::stderr().is_terminal() {
        open_in_browser(&url);
    }

    let code = tokio::time::timeout(PATIENCE, codes.recv())
        .await
        .ok()
        .flatten()
        .context("no answer came within five minutes; try again")?;
    let code = code.map_err(|refusal| anyhow!("the provider refused the login: {refusal}"))?;
    let tokens =
        source.app.exchange(&client, Grant::Code { code: &code, consent: &consent }).await?;
    if tokens.refresh.is_none() && tokens.lifetime.is_some() {
        say(
            "warning: the provider gave no refresh token, so this login will expire; see its docs on offline access, and `auth_extra_params`.",
        );
    }
    source.link(tokens, &session.actor).await.map_err(|stop| anyhow!("{}", stop.message()))?;
    say(format_args!("Linked {instance}."));
    Ok(())
}

fn take_pasted(state: String, codes: mpsc::Sender<Result<String, String>>) {
    std::thread::spawn(move || {
        for line in
            std::io::stdin().lines().map_while(Result::ok).filter(|line| !line.trim().is_empty())
        {
            match Url::parse(line.trim())
                .ok()
                .and_then(|url| callback::code_in(url.query()?, &state))
            {
                Some(code) => return drop(codes.blocking_send(code)),
                None => say(
                    "That is not the answer to this login. Paste the whole address, which starts with http://127.0.0.1.",
                ),
            }
        }
    });
}

/// The address is on show too, so a machine with no browser loses nothing.
fn open_in_browser(url: &Url) {
    let mut opener =
        tokio::process::Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
    opener
        .arg(url.as_str())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok();
}
