//! `errand auth`: which credentials a connector needs, and setting them.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Read};

use errand_connector::expr::Scope;
use errand_connector::skill::Wanted;
use errand_connector::{AuthCheck, Manifest, nearest};
use errand_store::{Instance, Login, Time};
use serde::Serialize;

use super::instances::manifest;
use crate::exit::{self, SUCCESS, Status};
use crate::output::{Output, local, say};
use crate::session::Session;

const MAX_SECRET_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the credentials that a connector uses, and which are set
    Status { connector: Instance },
    /// Set a credential: asked for at a terminal, and otherwise read from standard input
    Set {
        connector: Instance,
        /// A variable such as API_KEY, or a file such as auth/bank.token [default: the only one]
        name: Option<String>,
    },
    /// Link a connector through OAuth, in a browser here or on another machine
    Login {
        connector: Instance,
        /// Only print the address, and do not open it
        #[arg(long)]
        no_browser: bool,
    },
    /// Remove a credential
    Unset { connector: Instance, name: String },
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub optional: bool,
    pub set: bool,
    updated_at: Option<Time>,
}

pub async fn execute(session: &Session, command: Command, output: Output) -> Status {
    match command {
        Command::Status { connector } => {
            let state = |row: &Row| {
                if row.set {
                    "set"
                } else if row.optional {
                    "not set (optional)"
                } else {
                    "missing"
                }
            };
            let row = |row: &Row| [row.name.clone(), state(row).into(), local(row.updated_at)];
            output.list(
                &rows(session, &connector).await?,
                ["CREDENTIAL", "STATE", "SINCE"],
                "It needs no credentials.",
                row,
            )?;
        }
        Command::Set { connector, name } => {
            let name = choose(&rows(session, &connector).await?, name)?;
            let value = read_secret(&name)?;
            session
                .store
                .set_credential(
                    &owner(session, &connector, &name).await?,
                    &name,
                    Some(&value),
                    &session.actor,
                )
                .await?;
            say(format_args!("Sealed {name} for {connector}."));
        }
        Command::Login { connector, no_browser } => {
            super::login::login(session, &connector, no_browser).await?
        }
        Command::Unset { connector, name } => {
            if !session
                .store
                .set_credential(
                    &owner(session, &connector, &name).await?,
                    &name,
                    None,
                    &session.actor,
                )
                .await?
            {
                return Err(exit::invalid(format_args!(
                    "{connector} has no {name}; see `errand auth status {connector}`"
                )));
            }
            say(format_args!(
                "Removed {name}. A variable or file of that name would be taken in again."
            ));
        }
    }
    SUCCESS
}

/// Everything that is declared or set.
pub async fn rows(session: &Session, instance: &Instance) -> anyhow::Result<Vec<Row>> {
    let (settings, manifest) =
        (session.store.instance(instance).await?, manifest(session, instance).await?);
    let scope = Scope::of_config(&manifest.config_with(&settings.config.0));
    let mut wanted = oauth_needs(&manifest);
    wanted.extend(
        manifest
            .auth_check
            .iter()
            .flat_map(AuthCheck::variables)
            .map(|name| Wanted { name: name.into(), optional: false }),
    );
    for (_, definition) in super::connectors::definitions(session, Some(instance.clone())).await? {
        wanted.extend(definition.skill.credentials.wanted_without_inputs(&scope));
    }
    let mut rows = BTreeMap::new();
    for Wanted { name, optional } in wanted.into_iter().filter(|wanted| !wanted.name.ends_with('/'))
    {
        rows.entry(name.clone())
            .or_insert(Row { name, optional, set: false, updated_at: None })
            .optional &= optional;
    }
    let mut statuses = session.store.credential_statuses(instance).await?;
    statuses.extend(
        session
            .store
            .credential_statuses(&owner(session, instance, Login::REFRESH_TOKEN).await?)
            .await?,
    );
    for status in statuses.into_iter().filter(|status| !status.name.starts_with("oauth/")) {
        let row = rows.entry(status.name.clone()).or_insert(Row {
            name: status.name,
            optional: true,
            set: true,
            updated_at: None,
        });
        (row.set, row.updated_at) = (true, Some(status.updated_at));
    }
    Ok(rows.into_values().collect())
}

fn oauth_needs(manifest: &Manifest) -> Vec<Wanted> {
    let Some(oauth) = &manifest.oauth else { return Vec::new() };
    let login = oauth
        .auth_url
        .iter()
        .map(|_| Wanted { name: Login::REFRESH_TOKEN.into(), optional: false });
    oauth.wanted().into_iter().chain(login).collect()
}

/// A login that connectors share is kept under its own name.
async fn owner(session: &Session, instance: &Instance, name: &str) -> anyhow::Result<Instance> {
    let oauth = manifest(session, instance).await?.oauth.filter(|_| name == Login::REFRESH_TOKEN);
    Ok(oauth.map_or_else(|| instance.clone(), |oauth| Login::of(instance, &oauth).0))
}

fn choose(rows: &[Row], name: Option<String>) -> anyhow::Result<String> {
    let names = || rows.iter().map(|row| row.name.as_str());
    match (name, rows) {
        (None, [only]) => Ok(only.name.clone()),
        (None, _) => Err(exit::invalid(format_args!(
            "say which credential to set. {}",
            nearest("", names())
        ))),
        // Said without repeating it, since it may be the secret itself.
        (Some(name), _) if name.contains('=') => Err(exit::invalid(
            "give only the name; the value is asked for, so that it stays out of your shell's history",
        )),
        (Some(name), _) if names().any(|known| known == name) => Ok(name),
        (Some(name), _) if name.starts_with("auth/") => {
            errand_connector::template::check_path(&name).map(|()| name).map_err(exit::invalid)
        }
        (Some(name), _) => Err(exit::invalid(format_args!(
            "no skill of this connector declares that. {}",
            nearest(&name, names())
        ))),
    }
}

pub fn read_secret(name: &str) -> anyhow::Result<Vec<u8>> {
    let mut value = Vec::new();
    if std::io::stdin().is_terminal() {
        value = rpassword::prompt_password(format!("{name} (not shown): "))?.into_bytes();
    } else if std::io::stdin().take(MAX_SECRET_BYTES + 1).read_to_end(&mut value)? as u64
        > MAX_SECRET_BYTES
    {
        return Err(exit::invalid("a credential is limited to 1 MiB"));
    }
    match value.trim_ascii() {
        [] => Err(exit::invalid("the value is empty, so nothing was changed")),
        trimmed if !name.contains('/') => Ok(trimmed.to_vec()),
        _ => Ok(value),
    }
}
