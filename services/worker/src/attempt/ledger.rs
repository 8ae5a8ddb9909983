//! What an attempt has done so far, for its transition and its audit entry.

use std::collections::{BTreeMap, BTreeSet};

use errand_connector::json;
use errand_connector::skill::{Runner, Usd};
use errand_runners::CallPermit;
use errand_store::{Pass, Permit};
use serde::Serialize;

use crate::attempt::failure::RetryState;
use crate::context::calls::Awaited;
use crate::context::outbound::Traffic;
use crate::context::write_guard::WriteLead;

pub(crate) struct Ledger {
    pub pass: Pass,
    /// Whether an effect that must not be repeated has happened, and whether one may have.
    pub effect_happened: bool,
    pub effect_in_doubt: bool,
    pub has_checkpointed: bool,
    /// Whether it stopped for an outage that another run had found.
    pub is_held: bool,
    /// From the provider that it probes.
    pub good_replies: u32,
    pub write_lead: Option<WriteLead>,
    pub models: ModelSpend,
    /// For the call that has just been reserved.
    pub model_permit: Option<Permit>,
    /// How often a model called each tool.
    pub tools: BTreeMap<String, u32>,
    pub awaited: Option<Awaited>,
}

#[derive(Default, Serialize)]
pub(crate) struct ModelSpend {
    models: BTreeSet<String>,
    tokens: i64,
    /// The part of `tokens` that no provider has confirmed.
    estimated_tokens: i64,
    usd: Usd,
}

#[derive(Serialize)]
struct Detail<'a> {
    runner: Option<&'a str>,
    credentials: &'a BTreeSet<String>,
    hosts: &'a BTreeSet<String>,
    spend: Spend<'a>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    tools: &'a BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unguarded_network: bool,
}

#[derive(Serialize)]
struct Spend<'a> {
    #[serde(flatten)]
    models: Option<&'a ModelSpend>,
    requests: u64,
}

impl Ledger {
    pub fn new(pass: Pass, effect_happened: bool) -> Self {
        Self {
            pass,
            effect_happened,
            effect_in_doubt: false,
            has_checkpointed: false,
            is_held: false,
            good_replies: 0,
            write_lead: None,
            models: ModelSpend::default(),
            model_permit: None,
            tools: BTreeMap::new(),
            awaited: None,
        }
    }

    pub fn retry_state(&self, failures: i32, attempts: u32) -> RetryState {
        let Self { effect_happened, effect_in_doubt, has_checkpointed, .. } = *self;
        RetryState { failures, attempts, effect_happened, effect_in_doubt, has_checkpointed }
    }

    /// The attempt's part of an audit entry, as JSON.
    pub fn detail(&self, runner: Option<&Runner>, traffic: &Traffic) -> String {
        let models = Some(&self.models).filter(|spend| !spend.models.is_empty());
        json::to_string(&Detail {
            runner: runner.map(Runner::name),
            credentials: &traffic.credentials,
            hosts: &traffic.hosts,
            spend: Spend { models, requests: traffic.requests },
            tools: &self.tools,
            unguarded_network: runner.is_some_and(Runner::leaves_the_guard),
        })
    }
}

impl ModelSpend {
    pub fn reserve(&mut self, model: &str, grant: &CallPermit) {
        self.models.insert(model.to_owned());
        self.tokens += grant.tokens;
        self.estimated_tokens += grant.tokens;
        self.usd.0 += grant.usd.0;
    }

    pub fn settle(&mut self, grant: &CallPermit, tokens: i64, usd: Usd) {
        self.tokens += tokens - grant.tokens;
        self.estimated_tokens -= grant.tokens;
        self.usd.0 += usd.0 - grant.usd.0;
    }
}
