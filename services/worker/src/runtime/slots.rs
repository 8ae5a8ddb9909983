//! The slots of ordinary runs, and the runs that are claimed ahead of them.
//!
//! A claim and a commit cost much the same for fifty runs as for one. So while runs succeed in
//! quick succession, a worker claims as many more as it has just finished, and a slot passes to the
//! next run before the commit of the last.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_millis(40);
/// With fewer successes in the window, nothing is claimed ahead.
const LEAST_AHEAD: usize = 12;
pub(super) const MOST_AHEAD: usize = 500;

#[derive(Default)]
pub(super) struct Slots {
    pub taken: usize,
    waiting: VecDeque<oneshot::Sender<()>>,
    successes: VecDeque<Instant>,
}

impl Slots {
    /// Takes a slot if fewer than `most` are taken, or else a place in line.
    pub fn take(&mut self, most: usize) -> Option<oneshot::Receiver<()>> {
        if self.taken < most {
            self.taken += 1;
            return None;
        }
        let (sender, receiver) = oneshot::channel();
        self.waiting.push_back(sender);
        Some(receiver)
    }

    /// Gives a slot up, to the next in line unless more than `most` are taken.
    pub fn give_up(&mut self, most: usize) {
        self.taken -= 1;
        while self.taken < most
            && let Some(next) = self.waiting.pop_front()
        {
            self.taken += usize::from(next.send(()).is_ok());
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn note_success(&mut self) {
        self.successes.push_back(Instant::now());
    }

    /// The provider may be down, so those in line go back to the queue, and none joins them.
    pub fn note_trouble(&mut self) {
        self.waiting.clear();
        self.successes.clear();
    }

    /// How many runs are worth claiming beyond the free slots.
    pub fn ahead(&mut self) -> usize {
        let now = Instant::now();
        let stale = self.successes.partition_point(|at| now - *at > WINDOW);
        self.successes.drain(..stale);
        if self.successes.len() < LEAST_AHEAD { 0 } else { self.successes.len().min(MOST_AHEAD) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_passes_to_the_first_that_still_waits_and_never_exceeds_the_limit() {
        let mut slots = Slots::default();
        assert!(slots.take(1).is_none());
        let [gone, mut first, mut second] = [(); 3].map(|()| slots.take(1).unwrap());
        drop(gone);
        // A called run in a lent slot.
        assert!(slots.take(usize::MAX).is_none());
        slots.give_up(1);
        assert_eq!((slots.taken, first.try_recv().is_ok()), (1, false));
        slots.give_up(1);
        assert_eq!((slots.taken, first.try_recv().is_ok()), (1, true));
        slots.note_trouble();
        assert_eq!(second.try_recv(), Err(oneshot::error::TryRecvError::Closed));
    }
}
