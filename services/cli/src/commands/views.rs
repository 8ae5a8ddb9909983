//! `errand views`.

use errand_store::{Reader, ReaderLogin, View};
use serde_json::json;

use crate::exit::{SUCCESS, Status};
use crate::output::{Output, say};
use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Let a role of Postgres read the views. A new one is made, and its URL is printed once
    AddReader { role: String },
    /// Take the views from a role, and drop it if Errand made it
    RemoveReader { role: String },
}

pub async fn views(session: &Session, command: Option<Command>, output: Output) -> Status {
    match command {
        None => list(session, output).await,
        Some(Command::AddReader { role }) => {
            let reader = session.store.add_reader(&role, &session.actor).await?;
            say(format_args!("{role} can read the views in the schema errand_data."));
            if reader.reads_more {
                say(format_args!("warning: {role} has rights that reach Errand's tables too"));
            }
            let url = url(&reader);
            let mut shown = serde_json::to_value(&reader)?;
            shown["url"] = json!(url);
            output.show(&shown, url.unwrap_or_default()).and(SUCCESS)
        }
        Some(Command::RemoveReader { role }) => {
            let is_dropped = session.store.remove_reader(&role, &session.actor).await?;
            let fate = if is_dropped { "is dropped" } else { "stays, and cannot read the views" };
            let shown = json!({ "role": role, "is_dropped": is_dropped });
            output.show(&shown, format_args!("The role {role} {fate}.")).and(SUCCESS)
        }
    }
}

async fn list(session: &Session, output: Output) -> Status {
    let views = session.store.update_views(true).await?;
    let row = |view: &View| [view.view.clone(), view.shows.clone()];
    output.list(&views, ["VIEW", "SHOWS"], "There are no views.", row)?;
    match session.store.readers().await?.join(", ").as_str() {
        _ if output.json => {}
        "" => say("`errand views add-reader ROLE` makes a login that can read only these."),
        roles => say(format_args!("Readers: {roles}")),
    }
    SUCCESS
}

fn url(Reader { role, login, .. }: &Reader) -> Option<String> {
    let ReaderLogin { password, host, port, database } = login.as_ref()?;
    // libpq reads `+` as itself.
    let encoded = |text: &str| {
        url::form_urlencoded::byte_serialize(text.as_bytes())
            .collect::<String>()
            .replace('+', "%20")
    };
    let (user, database) = (format!("{}:{password}", encoded(role)), encoded(database));
    Some(if host.starts_with('/') {
        format!("postgres://{user}@localhost:{port}/{database}?host={}", encoded(host))
    } else {
        format!("postgres://{user}@{host}:{port}/{database}")
    })
}
