//! Wires the worker, the runners and the server into `control`.

use anyhow::anyhow;
use errand_connector::Definition;
use errand_connector::models::{Access, Panelist};
use errand_control::Runtime;
use errand_control::check::Subject;
use errand_control::login::{Code, OAuthClient};
use errand_egress::Preview;
use errand_runners::Job;
use errand_store::{ConnectionStatus, Instance, Pending, Run, Store};
use errand_worker::check::Check;
use errand_worker::tokens::TokenSource;
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::exit::invalid;
use crate::session::Session;

impl Runtime for Session {
    async fn check(&self, subject: Subject<'_>) -> (ConnectionStatus, String) {
        let Subject { instance, manifest, config, declared, is_shipped } = subject;
        let check = Check {
            store: &self.store,
            client: &self.client(),
            instance,
            manifest,
            config,
            folder: &self.folder(&instance.connector),
            is_shipped,
            secrets: Default::default(),
        };
        check.run(declared).await
    }

    async fn oauth_client(&self, instance: &Instance) -> anyhow::Result<OAuthClient> {
        let (store, http) = (&self.store, self.client());
        let settings = store.instance(instance).await?;
        let manifest = store.manifest(&instance.connector).await?;
        let config = manifest.config_with(&settings.config.0);
        let source = TokenSource::new(store, &http, instance, &manifest, &config).await;
        let source = source.map_err(|error| invalid(error.message()))?;
        let (spec, app) = (source.spec.clone(), source.app.clone());
        let save = move |tokens, actor: String| {
            let saved = async move { source.link(tokens, &actor).await };
            saved.map(|saved| saved.map_err(|error| anyhow!("{}", error.message()))).boxed_local()
        };
        Ok(OAuthClient { spec, app, config, http, save: Box::new(save) })
    }

    fn listen_for_code(listener: TcpListener, state: String, codes: mpsc::Sender<Code>) {
        errand_server::callback::listen(listener, state, codes);
    }

    fn code_in(query: &str, state: &str) -> Option<Code> {
        errand_server::callback::code_in(query, state)
    }

    fn has_program(need: &str) -> bool {
        errand_worker::has_program(need)
    }

    fn find_browser() -> Result<(), String> {
        errand_runners::browser::installed().map(drop)
    }

    fn has_model(model: Panelist, access: &Access) -> bool {
        errand_runners::is_available(model, access)
    }

    fn model_setup_hint(model: Panelist) -> String {
        errand_runners::way_to_get(model)
    }
}

/// What a run that awaits approval would send.
pub fn preview(store: &Store, run: &Run, definition: &Definition, pending: Pending) -> Preview {
    let job = Job {
        definition,
        instance: run.address.instance.to_string(),
        inputs: run.inputs.0.clone(),
        config: definition.manifest.config_with(&pending.config.0),
        payload: pending.payload.map(|payload| payload.0).unwrap_or_default().into(),
        started_at: jiff::Timestamp::now(),
        seed: store.seed(run.id, run.created_at),
        progress: None,
    };
    errand_runners::preview(&job)
}
