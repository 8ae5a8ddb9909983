//! One turn of a trigger: it reads a page of changes, selects among them, and commits the runs.

use std::time::{Duration, Instant};

use errand_connector::Invalid;
use errand_connector::skill::RecordTrigger;
use errand_connector::text::digest;
use errand_store::{
    ChangeKind, DatasetRef, DueTrigger, Error, Firing, NewRun, QueueKey, RecordChange, Result,
    SelectedChange, Store,
};

use super::batch::Batches;
use super::runs::{RunMaker, parse};

const PAGE: usize = 1000;
/// How many changes go to jq at once. If the filter fails on one, each goes again by itself.
const BULK: usize = 200;
/// A turn ends in mid-page after this long, or with this much of inputs and payloads.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const MOST_BYTES: usize = 16 << 20;

struct Turn<'a> {
    store: &'a Store,
    due: &'a DueTrigger,
    source: DatasetRef,
    trigger: &'a RecordTrigger,
    maker: RunMaker<'a>,
    batches: Batches,
    firing: Firing,
    /// Each record whose run has a queue key of the skill's own, with that run's index.
    keyed: Vec<(String, usize)>,
    bytes: usize,
}

/// Gives how long until its batch is due, if it left one filling.
pub(super) async fn take(store: &Store, due: &DueTrigger) -> Result<Option<Duration>> {
    let definition = store.definition(&due.version).await?;
    let Some(trigger) = &definition.skill.triggers.records else {
        return Err(Error::Invalid("its current version has no record trigger".into()));
    };
    let mut turn = Turn {
        store,
        due,
        source: due.source(),
        trigger,
        maker: RunMaker::new(store, due, trigger),
        batches: Batches::default(),
        firing: Firing { position: due.position, ..Firing::default() },
        keyed: Vec::new(),
        bytes: 0,
    };
    if due.has_batch {
        for change in store.batched_changes(due.id).await? {
            turn.accept(change).await?;
        }
    }
    turn.read_page().await?;
    turn.close_batches().await?;
    turn.keep_order().await?;
    store.fire_trigger(due, &turn.firing).await?;
    Ok(trigger.batch.filter(|_| !turn.firing.batched.is_empty()).map(|batch| batch.wait))
}

impl Turn<'_> {
    async fn read_page(&mut self) -> Result<()> {
        let due = self.due;
        if due.head <= due.position {
            return Ok(());
        }
        let page = self.store.changes_since(&self.source, due.position, PAGE).await?;
        if page.lost > 0 {
            let run = self.maker.of_lost_changes(page.lost).await?;
            self.firing.runs.push(run);
        }
        let ends_in_backfill = page.changes.last().is_some_and(|change| change.is_backfill);
        let mut heard = Vec::new();
        for change in page.changes {
            heard.extend(self.listener_of(&change).map(|listener| (change, listener)));
        }
        let causes = heard.iter().filter_map(|(change, _)| change.run).collect();
        self.maker.look_up(causes).await?;
        let (verdicts, began) = (self.filter_in_bulk(&heard).await?, Instant::now());
        for ((change, listener), verdict) in heard.into_iter().zip(verdicts) {
            if verdict == Some(false) {
                continue;
            }
            let position = change.position;
            self.select(change, listener, verdict.is_some()).await?;
            if began.elapsed() > LONGEST_TURN || self.bytes > MOST_BYTES {
                self.firing.position = position;
                return Ok(());
            }
            tokio::task::coop::consume_budget().await;
        }
        self.firing.position = if page.has_more && ends_in_backfill && !self.trigger.backfill {
            self.store.end_of_backfill(&self.source, page.next).await?
        } else {
            page.next
        };
        Ok(())
    }

    /// The instance of the skill that hears a change, going by all that needs no look inside it.
    fn listener_of(&self, change: &RecordChange) -> Option<String> {
        let (due, trigger, source) = (self.due, self.trigger, &self.source);
        let is_named = trigger.sources.iter().any(|named| {
            named.connector_or(&due.connector) == source.connector
                && named.dataset == source.dataset
                && named.instance.as_ref().is_none_or(|name| *name == change.instance)
        });
        let is_wanted = trigger.kinds.contains(&change.kind.name())
            && (trigger.backfill || !change.is_backfill);
        if !is_named || !is_wanted || due.disabled_instances.contains(&change.instance) {
            return None;
        }
        let enabled = |name: &str| due.enabled_instances.iter().find(|it| *it == name).cloned();
        // One instance's records are not another's to see, within a connector.
        enabled(&change.instance)
            .or_else(|| enabled("").filter(|_| source.connector != due.connector))
    }

    /// The filter's verdict on each change, or `None` where that must be evaluated by itself.
    async fn filter_in_bulk(
        &mut self,
        heard: &[(RecordChange, String)],
    ) -> Result<Vec<Option<bool>>> {
        let (mut verdicts, began) = (vec![None; heard.len()], Instant::now());
        let mut start = 0;
        while start < heard.len()
            && self.trigger.filters_in_bulk()
            && began.elapsed() < LONGEST_TURN
        {
            // Each instance has settings of its own.
            let listener = &heard[start].1;
            let target = self.maker.target(listener).await?;
            let group = heard[start..].iter().take(BULK).take_while(|(_, its)| its == listener);
            let payloads = Vec::from_iter(group.map(|(change, _)| change.payload(&self.source)));
            let found = self.maker.filter_in_bulk(&target, &payloads).unwrap_or_default();
            for (verdict, holds) in verdicts[start..].iter_mut().zip(found) {
                *verdict = Some(holds);
            }
            start += payloads.len();
        }
        Ok(verdicts)
    }

    /// Makes a run of the change, or adds it to its batch, unless the trigger leaves it out.
    async fn select(
        &mut self,
        change: RecordChange,
        listener: String,
        has_passed: bool,
    ) -> Result<()> {
        let touched = self.touches_fields(&change);
        if touched == Ok(false) {
            return Ok(());
        }
        let DatasetRef { connector, dataset } = &self.source;
        let identity = [connector, dataset, &change.instance, &change.partition, &change.key];
        let record = digest(identity.map(String::as_str).join("\0"))[..32].to_owned();
        let selected = SelectedChange {
            payload: change.payload(&self.source),
            position: change.position,
            record,
            instance: change.instance,
            listener,
            run: change.run,
        };
        let target = self.maker.target(&selected.listener).await?;
        let verdict = touched.and_then(|_| self.maker.admits(&target, &selected, has_passed));
        match verdict {
            Ok(false) => {}
            Ok(true) => self.accept(selected).await?,
            Err(error) => self.add(self.maker.refusal(&target, &selected, &error)),
        }
        Ok(())
    }

    fn touches_fields(&self, change: &RecordChange) -> Result<bool, Invalid> {
        match (change.kind, &change.previous, &change.record) {
            (ChangeKind::Updated, Some(before), Some(after)) if !self.trigger.fields.is_empty() => {
                Ok(self.trigger.touches_fields(&parse(before)?, &parse(after)?))
            }
            _ => Ok(true),
        }
    }

    async fn accept(&mut self, change: SelectedChange) -> Result<()> {
        let Some(limits) = self.trigger.batch else { return self.fire_alone(change).await };
        for changes in self.batches.add(change, limits) {
            self.fire_batch(&changes).await?;
        }
        Ok(())
    }

    async fn fire_alone(&mut self, change: SelectedChange) -> Result<()> {
        let Some(run) = self.maker.of_changes(std::slice::from_ref(&change)).await? else {
            return Ok(());
        };
        if run.queue_key().is_some() {
            self.keyed.push((change.record, self.firing.runs.len()));
            self.add(run);
        } else {
            self.add(run.with_key(in_order(format!("record {}", change.record))));
        }
        Ok(())
    }

    async fn fire_batch(&mut self, changes: &[SelectedChange]) -> Result<()> {
        if let Some(run) = self.maker.of_changes(changes).await? {
            // Any two batches may have a record in common.
            self.add(run.with_key(in_order("record batches".into())));
        }
        Ok(())
    }

    /// Sends the batches that are still filling if their time is up, and otherwise keeps them.
    async fn close_batches(&mut self) -> Result<()> {
        let is_time = self.due.is_overdue || self.batches.are_too_large_to_keep();
        for changes in self.batches.take() {
            if is_time {
                self.fire_batch(&changes).await?;
            } else {
                self.firing.batched.extend(changes);
            }
        }
        Ok(())
    }

    fn add(&mut self, run: NewRun) {
        self.bytes += run.size();
        self.firing.runs.push(run);
    }

    /// The skill's own key can differ between two changes of one record. The later then takes the
    /// key of the earlier one's run, for as long as that is unfinished.
    async fn keep_order(&mut self) -> Result<()> {
        if self.keyed.is_empty() {
            return Ok(());
        }
        let records: Vec<String> = self.keyed.iter().map(|(record, _)| record.clone()).collect();
        let mut in_use = self.store.keys_in_use(self.due.id, &records).await?;
        for (record, index) in std::mem::take(&mut self.keyed) {
            let run = &mut self.firing.runs[index];
            let own = run.queue_key().unwrap_or_default().to_owned();
            let key = in_use.entry(record.clone()).or_insert(own);
            run.join_line(key);
            self.firing.keys.insert(record, (key.clone(), index));
        }
        Ok(())
    }
}

fn in_order(key: String) -> QueueKey {
    QueueKey { key, is_ordered: true, debounce: None }
}
