//! The duties around the queue, each a task in a file of its own: `publisher`, `cron`, `inbox`,
//! `triggers`, `mirror`, `retention` and `sweeper`. Any number of schedulers can run at once.

mod cron;
pub mod dotenv;
mod duty;
mod home;
mod home_files;
mod home_lock;
mod inbox;
mod intake;
mod mirror;
mod originals;
mod publisher;
mod retention;
mod sealer;
mod submissions;
mod sweeper;
mod triggers;
mod views;

use errand_store::Store;
use tokio_util::sync::CancellationToken;

use crate::duty::Duties;
pub use crate::home::{Home, replace_file};
pub use crate::home_lock::HomeLock;
pub use crate::inbox::Inbox;
pub use crate::intake::take_in_models;
pub use crate::mirror::{Extent, files_astray, is_rebuildable, mirror};
pub use crate::originals::put_away;
pub use crate::publisher::Publisher;
pub use crate::retention::Retention;
pub use crate::sealer::{saved_head, seal};

/// Does every duty until `stop`. `publisher` has made its first pass.
pub async fn run(
    store: Store,
    publisher: Publisher,
    retention: Retention,
    stop: CancellationToken,
) {
    let mut duties = Duties::until(&stop, (store, publisher.home().clone()));
    duties.spawn(|_| publisher.run());
    duties.spawn(|(store, home)| cron::run(store, home));
    duties.spawn(|(store, home)| Inbox::new(store, home).run());
    duties.spawn(|(store, home)| mirror::run(store, home));
    duties.spawn(move |(store, home)| retention::run(store, home, retention));
    duties.spawn(|(store, _)| submissions::run(store));
    duties.spawn(|(store, _)| sweeper::run(store));
    duties.spawn(|(store, _)| views::run(store));
    duties.spawn(|(store, _)| triggers::run(store));
    duties.spawn(|(store, _)| triggers::tidy(store));
    duties.join().await;
}
