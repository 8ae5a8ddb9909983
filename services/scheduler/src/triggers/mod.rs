//! Turns changes to records into runs. Each trigger that is behind takes turns in a task of its
//! own, so that a slow filter or a long backlog delays no other.

mod batch;
mod runs;
mod turn;

use std::collections::HashSet;
use std::time::Duration;

use errand_store::{DatasetRef, DueTrigger, Result, Signal, Store, TriggerId};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::duty::{POLL, repeat};

/// Each holds a page of changes in memory.
const MOST_AT_ONCE: usize = 3;
/// With more changed datasets than this, one look at every trigger is cheaper than one for each.
const MOST_NAMED: usize = 8;
const TIDY_EVERY: Duration = Duration::from_secs(60);

struct Dispatcher {
    store: Store,
    /// Each gives how long until its batch is due, if it left one filling.
    turns: JoinSet<(DueTrigger, Result<Option<Duration>>)>,
    busy: Vec<TriggerId>,
    /// Those whose turn failed wait for the next poll.
    failed: Vec<TriggerId>,
    /// Where triggers may be behind. `None` stands for every dataset.
    changed: HashSet<Option<DatasetRef>>,
    poll_at: Instant,
    last_error: Option<String>,
}

pub(crate) async fn run(store: Store) {
    let (mut datasets, mut published) =
        (store.subscribe_to_datasets(), store.subscribe(Signal::Published));
    let mut dispatcher = Dispatcher {
        store,
        turns: JoinSet::new(),
        busy: Vec::new(),
        failed: Vec::new(),
        changed: HashSet::from([None]),
        poll_at: Instant::now() + POLL,
        last_error: None,
    };
    loop {
        if let Err(error) = dispatcher.start_turns().await {
            dispatcher.report(format!("cannot fire record triggers: {error}"));
        }
        tokio::select! {
            // An error means that some were missed.
            dataset = datasets.recv() => {
                dispatcher.changed.insert(dataset.ok());
                while !datasets.is_empty() {
                    dispatcher.changed.insert(datasets.try_recv().ok());
                }
            }
            Ok(()) = published.changed() => {
                dispatcher.changed.insert(None);
            }
            Some(ended) = dispatcher.turns.join_next() => match ended {
                Ok((due, outcome)) => dispatcher.end_turn(&due, outcome),
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => return,
            },
            () = sleep_until(dispatcher.poll_at) => {
                dispatcher.changed.insert(None);
                dispatcher.failed.clear();
                dispatcher.poll_at = Instant::now() + POLL;
            }
        }
    }
}

pub(crate) async fn tidy(store: Store) {
    repeat("forget the keys of triggered runs", None, async || {
        store.forget_unused_keys().await?;
        Ok(TIDY_EVERY)
    })
    .await
}

impl Dispatcher {
    async fn start_turns(&mut self) -> Result<()> {
        while let room @ 1.. = MOST_AT_ONCE - self.busy.len()
            && !self.changed.is_empty()
        {
            let of = self.changed.iter().next().cloned().flatten();
            let of =
                of.filter(|_| self.changed.len() <= MOST_NAMED && !self.changed.contains(&None));
            self.changed.retain(|other| of.is_some() && *other != of);
            let except = [&self.busy[..], &self.failed[..]].concat();
            let found = self.store.due_triggers(of.as_ref(), &except, room).await?;
            if found.len() == room {
                self.changed.insert(of);
            }
            for due in found {
                let store = self.store.clone();
                self.busy.push(due.id);
                self.turns.spawn(async move {
                    let outcome = turn::take(&store, &due).await;
                    (due, outcome)
                });
            }
        }
        Ok(())
    }

    fn end_turn(&mut self, due: &DueTrigger, outcome: Result<Option<Duration>>) {
        self.busy.retain(|id| *id != due.id);
        match outcome {
            Ok(wait) => {
                self.poll_at = self.poll_at.min(Instant::now() + wait.unwrap_or(POLL));
                // There may be another page, or its dataset may have changed meanwhile.
                self.changed.insert(Some(due.source()));
                self.last_error.take_if(|_| self.failed.is_empty());
            }
            Err(error) => {
                self.failed.push(due.id);
                self.report(format!("cannot fire {}/{}: {error}", due.connector, due.skill));
            }
        }
    }

    /// Logs an error when it first appears.
    fn report(&mut self, error: String) {
        if self.last_error.as_ref() != Some(&error) {
            tracing::error!("{error}; trying again until it works");
        }
        self.last_error = Some(error);
    }
}
