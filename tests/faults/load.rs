//! Keeps every skill busy, and notes which deliveries were acknowledged.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::Duration;

use super::changes::Reader;
use super::cluster::Cluster;
use super::jobs::Application;
use super::keys::lot;
use super::skills::{SECRET, SYNCS, Skill};
use crate::harness::*;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const ORDER_EVERY: Duration = Duration::from_millis(300);
const MOST_UNFINISHED_ORDERS: usize = 8;
/// One delivery in this many is sent again although it was acknowledged.
const REPEAT_EVERY: usize = 10;

/// A run that waits for tomorrow's budget has done all that it can today.
const UNFINISHED: &str = "SELECT skill FROM unfinished u JOIN lanes ON lanes.id = lane
    WHERE state = 'running' OR state = 'queued'
        AND (SELECT coalesce(waiting_for, '') FROM run_data WHERE id = u.run) !~ '^a new day'";
/// What will be a run.
const NOT_YET_RUNS: &str =
    "SELECT '' FROM submissions UNION ALL SELECT '' FROM record_triggers_behind";

/// The server's word that a delivery has a run.
pub struct Receipt {
    pub skill: &'static str,
    pub n: usize,
    pub run: String,
}

/// What those outside know once the load has ended.
pub struct Outcome {
    pub receipts: Vec<Receipt>,
    pub application: Application,
    pub readers: [Reader; 2],
}

pub struct Load<'c> {
    cluster: &'c Cluster,
    client: reqwest::Client,
    sent: AtomicUsize,
    receipts: Mutex<Vec<Receipt>>,
    unfinished: Mutex<HashMap<String, usize>>,
}

/// Tells other threads to stop when this one ends, even by a panic.
pub struct Stopper<'a>(pub &'a AtomicBool);

/// Does `work` under load, with a call of `watch` now and then. Then it lets every run finish,
/// and the syncs and the readers catch up.
pub fn during(
    cluster: &Cluster,
    skills: &[&'static Skill],
    mut watch: impl FnMut() + Send,
    work: impl FnOnce(&Load),
) -> Outcome {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let client = block_on(async { client.timeout(Duration::from_secs(10)).build().unwrap() });
    let (sent, receipts, unfinished) = Default::default();
    let load = &Load { cluster, client, sent, receipts, unfinished };
    let (is_over, application) = (&AtomicBool::new(false), Application::install(cluster));
    // One misses no change unseen, since each record is added once, and the other has removals.
    let mut readers = ["paged", "keyed"].map(Reader::of);
    let order = || {
        if !load.has_backlog("job", MOST_UNFINISHED_ORDERS) {
            application.order(cluster);
        }
    };
    let read = || readers.iter_mut().for_each(|reader| reader.follow(cluster, &load.client));
    scope(|scope| {
        let _stopper = Stopper(is_over);
        for skill in skills {
            scope.spawn(|| repeat(is_over, thinned(skill.every), || load.offer(skill)));
        }
        scope.spawn(|| repeat(is_over, thinned(ORDER_EVERY), order));
        scope.spawn(|| repeat(is_over, thinned(LOOK_EVERY), read));
        scope.spawn(|| repeat(is_over, thinned(LOOK_EVERY), || load.count_unfinished()));
        scope.spawn(|| repeat(is_over, thinned(LOOK_EVERY), &mut watch));
        work(load);
    });
    cluster.cli("pause demo").exits(0);
    for sync in SYNCS {
        load.send(Skill::named(sync));
    }
    let left = format!("{NOT_YET_RUNS} UNION ALL {UNFINISHED}");
    cluster.postgres.await_none("every run to finish", &left);
    readers.iter_mut().for_each(|reader| reader.catch_up(cluster, &load.client));
    let receipts = std::mem::take(&mut *load.receipts.lock().unwrap());
    Outcome { receipts, application, readers }
}

/// The share of the full load that is offered.
pub fn percent() -> usize {
    super::setting("FAULTS_LOAD", 100)
}

fn thinned(rest: Duration) -> Duration {
    rest * 100 / percent() as u32
}

fn repeat(is_over: &AtomicBool, rest: Duration, mut step: impl FnMut()) {
    while !is_over.load(SeqCst) {
        step();
        sleep(rest);
    }
}

impl Load<'_> {
    pub fn send(&self, skill: &Skill) {
        self.deliver(skill.id, self.sent.fetch_add(1, SeqCst));
    }

    /// A slow machine gets less work, rather than a backlog without end.
    fn has_backlog(&self, skill: &str, backlog: usize) -> bool {
        self.unfinished.lock().unwrap().get(skill).is_some_and(|runs| *runs >= backlog)
    }

    fn offer(&self, skill: &Skill) {
        if self.has_backlog(skill.id, skill.backlog) {
            return;
        }
        if SYNCS.contains(&skill.id) {
            self.cluster.outside.grow(skill.id);
        }
        let n = self.sent.fetch_add(1, SeqCst);
        self.deliver(skill.id, n);
        if n.is_multiple_of(REPEAT_EVERY) {
            self.deliver(skill.id, n);
        }
    }

    fn count_unfinished(&self) {
        let Some(skills) = self.cluster.postgres.ask(UNFINISHED) else { return };
        let mut unfinished = self.unfinished.lock().unwrap();
        unfinished.clear();
        skills.into_iter().for_each(|skill| *unfinished.entry(skill).or_default() += 1);
    }

    /// Sends it until it is acknowledged, as a provider does.
    fn deliver(&self, skill: &'static str, n: usize) {
        let subject = format!("@@{skill}:{n}@@");
        let body = json!({ "n": n, "lot": lot(n), "subject": subject }).to_string();
        let signature = hex::encode(hmac_sha256(SECRET.as_bytes(), &body));
        let send = async || {
            let url = format!("{}/hooks/demo/{skill}", self.cluster.role("server").url()?);
            let request = self.client.post(url).header("x-signature", &signature);
            let reply = request.body(body.clone()).send().await.ok()?;
            let (status, text) = (reply.status(), reply.text().await.ok()?);
            assert!(status == 200 || status == 503, "{skill} {n} got {status}: {text}");
            Some(serde_json::from_str::<Value>(&text).unwrap()["id"].as_str()?.to_owned())
        };
        let run = wait_for("a webhook to be acknowledged", || block_on(send()));
        self.receipts.lock().unwrap().push(Receipt { skill, n, run });
    }
}

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
