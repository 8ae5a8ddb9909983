//! Spaces out the rewrites of a large file, so that a stream of updates costs a bounded rate of
//! writing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const BYTES_A_SECOND: u64 = 2_500_000;
/// Well within the lag that `errand doctor` and the shipped alerts put up with.
const LONGEST: Duration = Duration::from_secs(45);

/// When each file that was rewritten lately may be again, by id.
#[derive(Default)]
pub(super) struct Pacing(HashMap<i32, Instant>);

impl Pacing {
    pub fn holds_back(&self, file: i32) -> bool {
        self.0.get(&file).is_some_and(|due| Instant::now() < *due)
    }

    pub fn note_rewrite(&mut self, file: i32, bytes: u64) {
        if bytes >= BYTES_A_SECOND {
            let (now, rest) = (Instant::now(), Duration::from_secs(bytes / BYTES_A_SECOND));
            self.0.retain(|_, due| now < *due);
            self.0.insert(file, now + rest.min(LONGEST));
        }
    }
}
