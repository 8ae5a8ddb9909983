//! `errand check`.

use errand_connector::skill::Wanted;
use errand_store::{Instance, Link, Login};
use errand_worker::check::Check;
use serde::Serialize;

use crate::exit::{self, Status};
use crate::output::Output;
use crate::session::Session;

#[derive(Serialize)]
struct Row {
    connector: String,
    ok: bool,
    status: Link,
    message: String,
}

pub async fn check(session: &Session, only: Option<Instance>, output: Output) -> Status {
    let (store, client, mut rows) = (&session.store, session.client(), Vec::new());
    let instances = match only {
        Some(instance) => vec![store.instance(&instance).await?],
        None => store.instances().await?.into_iter().filter(|settings| settings.enabled).collect(),
    };
    for settings in instances {
        let instance = &settings.instance;
        let manifest = super::instances::manifest(session, instance).await?;
        let declared = super::auth::rows(session, instance)
            .await?
            .into_iter()
            .filter(|row| row.name != Login::REFRESH_TOKEN);
        let declared: Vec<Wanted> =
            declared.map(|row| Wanted { name: row.name, optional: row.optional }).collect();
        let (config, folder) =
            (manifest.config_with(&settings.config.0), session.folder(&instance.connector));
        let check = Check {
            store,
            client: &client,
            instance,
            manifest: &manifest,
            config: &config,
            folder: &folder,
            secrets: Default::default(),
        };
        let (status, message) = check.run(&declared).await;
        store.note_connection(instance, status, &message).await?;
        store
            .note(
                "checked",
                &session.actor,
                instance,
                None,
                &serde_json::json!({ "status": status }),
            )
            .await?;
        rows.push(Row {
            connector: instance.to_string(),
            ok: status == Link::Connected,
            status,
            message,
        });
    }
    let row = |row: &Row| {
        [
            row.connector.clone(),
            errand_connector::text::plain(&serde_json::json!(row.status)).into(),
            row.message.clone(),
        ]
    };
    output.list(&rows, ["CONNECTOR", "STATUS", "MESSAGE"], "No connectors to check.", row)?;
    exit::success_if(rows.iter().all(|row| row.ok))
}
