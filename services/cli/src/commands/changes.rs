//! `errand changes`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use errand_connector::DataAccess;
use errand_store::{ChangeCursor, ChangePage, FeedName, MOST_CHANGES, Store};

use crate::exit::{SUCCESS, Status};
use crate::output::say;
use crate::session::Session;

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// CONNECTOR/DATASET for every instance, or CONNECTOR@INSTANCE/DATASET
    dataset: FeedName,
    /// The `cursor` of the last line that you have, or `now` [default: every record first]
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Keep printing changes as they commit
    #[arg(long, short)]
    follow: bool,
}

pub async fn changes(session: &Session, args: Args) -> Status {
    let (store, stop) = (&session.store, crate::signals::stop_requested()?);
    let after = args.after.as_deref().unwrap_or_default();
    let mut cursor = store.open_feed(&args.dataset, &DataAccess::all(), after).await?;
    stop.run_until_cancelled(print_all(store, &args, &mut cursor)).await.transpose()?;
    if let Some(cursor) = cursor {
        say(format_args!("To go on from here: --after {cursor}"));
    }
    SUCCESS
}

async fn print_all(
    store: &Store,
    args: &Args,
    cursor: &mut Option<ChangeCursor>,
) -> anyhow::Result<()> {
    let (feed, access) = (&args.dataset, DataAccess::all());
    let mut watch = args.follow.then(|| store.watch_feed(&feed.dataset));
    loop {
        let page = match store.read_feed(feed, &access, cursor.as_ref(), MOST_CHANGES).await {
            Err(error) if args.follow && error.is_transient() => {
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            }
            page => page?,
        };
        print(&page, feed)?;
        *cursor = Some(page.next);
        match &mut watch {
            _ if page.has_more => {}
            Some(watch) => watch.changed().await,
            None => return Ok(()),
        }
    }
}

/// Each line has its own cursor, so a reader that stops anywhere can go on from there.
fn print(page: &ChangePage, feed: &FeedName) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for (change, cursor) in page.changes.iter().zip(&page.cursors) {
        let payload = change.payload(&feed.dataset);
        let fields = payload.strip_suffix('}').unwrap_or(&payload);
        writeln!(out, "{fields},\"cursor\":\"{cursor}\"}}")?;
    }
    out.flush()
}
