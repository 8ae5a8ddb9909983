//! What is promised to those who follow records: a reader of `/v1/_changes`, and a record trigger.

use std::collections::{BTreeMap, BTreeSet};

use super::checker::Checker;
use super::cluster::Cluster;
use super::keys::lot;
use super::outside::is_removal;
use crate::harness::*;

/// Few enough for the opening listing to have several pages.
const PAGE: usize = 60;

/// Keeps a copy of one dataset.
pub struct Reader {
    pub dataset: &'static str,
    cursor: Option<String>,
    copy: BTreeMap<String, Value>,
    repeated: Vec<String>,
}

impl Reader {
    pub fn of(dataset: &'static str) -> Self {
        Self { dataset, cursor: None, copy: BTreeMap::new(), repeated: Vec::new() }
    }

    /// Reads on once the dataset has had time to grow, so that it begins with a listing.
    pub fn follow(&mut self, cluster: &Cluster, client: &reqwest::Client) {
        if cluster.outside.length(self.dataset) > 2 * PAGE {
            while self.read_page(cluster, client) == Some(PAGE) {}
        }
    }

    pub fn catch_up(&mut self, cluster: &Cluster, client: &reqwest::Client) {
        while wait_for("a page of changes", || self.read_page(cluster, client)) > 0 {}
    }

    /// Gives the number of changes, unless a fault was in the way.
    fn read_page(&mut self, cluster: &Cluster, client: &reqwest::Client) -> Option<usize> {
        let (server, dataset) = (cluster.role("server").url()?, self.dataset);
        let after = self.cursor.as_ref().map_or(String::new(), |cursor| format!("&after={cursor}"));
        let url = format!("{server}/v1/_changes/demo/{dataset}?limit={PAGE}{after}");
        let (status, text) = block_on(async {
            let reply = client.get(url).bearer_auth("operator").send().await.ok()?;
            Some((reply.status(), reply.text().await.ok()?))
        })?;
        assert!(status == 200 || status == 503, "the reader of {dataset} got {status}: {text}");
        let page: Value = serde_json::from_str(&text).unwrap();
        let changes = page["changes"].as_array()?;
        for change in changes {
            let (key, record) = (change["key"].to_string(), &change["record"]);
            if change["change"] == "removed" {
                self.copy.remove(&key);
            } else if self.copy.insert(key, record.clone()).as_ref() == Some(record) {
                self.repeated.push(format!("the reader of {dataset} got {} twice", record["n"]));
            }
        }
        self.cursor = Some(page["next"].as_str().unwrap().to_owned());
        Some(changes.len())
    }
}

impl Checker<'_> {
    /// Each reader's copy equals the store, and no change came twice.
    pub fn copies(&self) -> Vec<String> {
        let mut breaches = Vec::new();
        for Reader { dataset, copy, repeated, .. } in &self.outcome.readers {
            let stored = BTreeSet::from_iter(self.stored(dataset).iter().map(Value::to_string));
            let copied = BTreeSet::from_iter(copy.values().map(Value::to_string));
            let differences = stored.symmetric_difference(&copied);
            breaches.extend(differences.map(|record| format!("{dataset} differs in {record}")));
            if copied.len() < copy.len() {
                breaches.push(format!("the copy of {dataset} has a record under two keys"));
            }
            breaches.extend(repeated.iter().cloned());
        }
        breaches
    }

    /// Each delivery to `ordered` changes its lot's record, and `follower` stores each change.
    pub fn triggers(&self) -> Vec<String> {
        let deliveries = BTreeSet::from_iter(self.receipts_of("ordered").map(|receipt| receipt.n));
        let mut expected = BTreeMap::<String, Vec<String>>::new();
        for n in deliveries {
            let changes = expected.entry(lot(n).to_string()).or_default();
            let exists = changes.last().is_some_and(|last| !last.starts_with("removed"));
            match (exists, is_removal(n)) {
                (false, true) => {}
                (true, true) => changes.push("removed null".into()),
                (false, false) => changes.push(format!("added {n}")),
                (true, false) => changes.push(format!("updated {n}")),
            }
        }
        let mut fired = BTreeMap::<String, Vec<String>>::new();
        for payload in self.stored("follower") {
            let [key, change] = ["key", "change"].map(|field| payload[field].as_str().unwrap());
            let change = format!("{change} {}", payload["record"]["n"]);
            fired.entry(key.into()).or_default().push(change);
        }
        let judge = |key: &String| {
            let [expected, fired] =
                [&expected, &fired].map(|all| all.get(key).map_or(&[][..], Vec::as_slice));
            let at = (0..expected.len().max(fired.len()))
                .find(|at| expected.get(*at) != fired.get(*at))?;
            Some(format!("{key} fired {:?} in place of {:?}", fired.get(at), expected.get(at)))
        };
        let keys = BTreeSet::from_iter(expected.keys().chain(fired.keys()));
        keys.into_iter().filter_map(judge).collect()
    }
}
