//! Stages a batch while its run reads on, so that Postgres and the runner work at the same time.

use std::sync::{MutexGuard, PoisonError};

use errand_connector::Changes;
use errand_runners::RunError;
use errand_store::{Claim, Pass, Store, is_small_write};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::attempt::write_order::LaterFiles;
use crate::retry::retry;

type Staging = AbortOnDropHandle<Result<(), RunError>>;

/// At most one batch is on its way, which keeps memory flat.
#[derive(Default)]
pub(crate) struct Stager {
    staging: Mutex<Option<Staging>>,
    /// A small first batch waits here, since it can go with the run's outcome if it stays alone.
    waiting: std::sync::Mutex<Option<Box<Batch>>>,
    later_files: Mutex<LaterFiles>,
}

struct Batch {
    store: Store,
    claim: Claim,
    pass: Pass,
    changes: Changes,
}

impl Batch {
    fn send(self) -> Staging {
        let Self { store, claim, pass, changes } = self;
        let staging = async move { retry(|| store.stage(claim, pass, &changes)).await };
        AbortOnDropHandle::new(tokio::spawn(staging))
    }
}

impl Stager {
    /// An error that it returns comes from the previous batch.
    pub async fn begin(
        &self,
        store: Store,
        claim: Claim,
        pass: Pass,
        mut changes: Changes,
    ) -> Result<(), RunError> {
        self.settle().await?;
        self.later_files.lock().await.spare(&store, claim, pass, &mut changes).await?;
        let batch = Batch { store, claim, pass, changes };
        if pass.batches == 0 && is_small_write(&batch.changes) {
            *self.waiting() = Some(Box::new(batch));
        } else {
            *self.staging.lock().await = Some(batch.send());
        }
        Ok(())
    }

    /// Returns once everything begun is staged.
    pub async fn settle(&self) -> Result<(), RunError> {
        let sent = self.staging.lock().await.take();
        let Some(staging) = sent.or_else(|| self.waiting().take().map(|batch| batch.send())) else {
            return Ok(());
        };
        staging.await.unwrap_or_else(|error| Err(RunError::Fail(format!("cannot stage: {error}"))))
    }

    /// Whether the only batch of `pass` is still waiting.
    pub fn has_all_of(&self, pass: Pass) -> bool {
        pass.batches == 1 && self.waiting().is_some()
    }

    pub fn take_unstaged(&self) -> Option<Changes> {
        self.waiting().take().map(|batch| batch.changes)
    }

    fn waiting(&self) -> MutexGuard<'_, Option<Box<Batch>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
