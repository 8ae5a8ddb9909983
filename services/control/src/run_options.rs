//! Reads when a run is to start and with which priority, as a flag or a request gives them.

use std::time::Duration;

use errand_connector::text::{self, excerpt};
use errand_store::RunOptions;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const FARTHEST: SignedDuration = SignedDuration::from_hours(366 * 24);

/// A time with no offset is refused, unless there is a `zone` to read it in.
pub fn run_at(text: &str, zone: Option<&TimeZone>) -> Result<Timestamp, String> {
    let (text, shown) = (text.trim(), excerpt(text, 60));
    let in_zone = || zone?.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let time = text.parse::<Timestamp>().ok().or_else(in_zone).ok_or_else(|| {
        format!("`{shown}` is not a time with its offset; write it as 2027-03-01T09:00:00Z")
    })?;
    if time.duration_since(Timestamp::now()) > FARTHEST {
        return Err(format!("`{shown}` is more than 366 days ahead"));
    }
    // Any time in the past means now, and Postgres cannot hold them all.
    Ok(time.max(Timestamp::UNIX_EPOCH))
}

/// Unlike other durations it may be zero, as one that a program has worked out often is.
pub fn delay(text: &str) -> Result<Duration, String> {
    let number = text.trim().trim_end_matches(['s', 'm', 'h', 'd']);
    if number.parse::<f64>() == Ok(0.0) {
        return Ok(Duration::ZERO);
    }
    text::duration(&excerpt(text, 60))
}

pub fn priority(text: &str) -> Result<i32, String> {
    let allowed = -RunOptions::MAX_PRIORITY..=RunOptions::MAX_PRIORITY;
    text.trim()
        .parse()
        .ok()
        .filter(|priority| allowed.contains(priority))
        .ok_or_else(|| format!("`{}` is not a whole number from -1000 to 1000", excerpt(text, 60)))
}
