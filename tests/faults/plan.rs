//! The faults that a seed stands for.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::skills::SKILLS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillServer,
    KillScheduler,
    KillWorker,
    /// Stops a worker for longer than its lease.
    PauseWorker,
    CrashPostgres,
    /// Kills Postgres, and promotes its synchronous standby.
    FailOver,
    /// Sets Postgres's clock a month ahead or behind, and then corrects it.
    JumpClock,
    /// A worker runs out of memory in reading a reply.
    CapMemory,
    /// The provider and the model refuse every request.
    Outage,
    /// Cuts one connection between a commit and its reply.
    LoseReply,
    /// Holds one connection up between a commit and its reply.
    DelayReply,
    /// Cuts every connection of a process.
    CutLink,
    /// Holds up every connection of a process, often for longer than a lease.
    StallLink,
    /// The provider carries out a write, and closes the connection.
    HangUp,
    FillDisk,
    EditSkill,
}

/// Faults are dealt from this, so that any campaign of its length has every kind.
const DECK: [(Kind, usize); 16] = [
    (Kind::KillServer, 1),
    (Kind::KillScheduler, 2),
    (Kind::KillWorker, 3),
    (Kind::PauseWorker, 2),
    (Kind::CrashPostgres, 1),
    (Kind::FailOver, 1),
    (Kind::JumpClock, 1),
    (Kind::CapMemory, 1),
    (Kind::Outage, 1),
    (Kind::LoseReply, 7),
    (Kind::DelayReply, 3),
    (Kind::CutLink, 2),
    (Kind::StallLink, 2),
    (Kind::HangUp, 1),
    (Kind::FillDisk, 1),
    (Kind::EditSkill, 1),
];
pub const DECK_SIZE: usize = 30;

/// A role, and part of a statement of its at which a fault strikes.
pub type Step = (&'static str, &'static str);

pub const FINISH: Step = ("worker", "runs_finish");
const STEPS: [Step; 17] = [
    ("server", "runs_insert"),
    ("server", "runs_insert"),
    ("server", "changes_read"),
    ("scheduler", "submissions_take"),
    ("scheduler", "UPDATE record_triggers SET revision"),
    ("scheduler", "INSERT INTO audit_seals"),
    ("scheduler", "SET mirrored"),
    ("worker", "runs_claim"),
    ("worker", "runs_permit"),
    ("worker", "staged_add"),
    ("worker", "runs_checkpoint"),
    ("worker", "SET has_effect"),
    ("worker", "spend_reserve"),
    ("worker", "spend_settle"),
    ("worker", "runs_insert"),
    FINISH,
    FINISH,
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Timing {
    /// The statement is on its way, and may arrive long after.
    Before,
    BetweenCommitAndReply,
    /// The process has its reply, and is doing whatever that allowed.
    After(Duration),
}

#[derive(Debug, Clone, Copy)]
pub struct Fault {
    pub number: usize,
    pub kind: Kind,
    pub step: Step,
    pub timing: Timing,
    pub lasts: Duration,
    /// The skill that an edit changes.
    pub skill: &'static str,
}

/// Each deck gets `extra` more faults of one connection. Most of a campaign's processor time goes
/// to new connections, so these are the cheap ones.
pub fn faults(seed: u64, count: usize, extra: usize) -> Vec<Fault> {
    let (mut random, mut deck) = (StdRng::seed_from_u64(seed), Vec::new());
    let deal = |number| {
        if deck.is_empty() {
            deck.extend(DECK.iter().flat_map(|&(kind, copies)| vec![kind; copies]));
            assert_eq!(deck.len(), DECK_SIZE);
            deck.extend([Kind::LoseReply, Kind::DelayReply].into_iter().cycle().take(extra));
            deck.shuffle(&mut random);
        }
        draw(number, deck.pop().unwrap(), &mut random)
    };
    (1..=count).map(deal).collect()
}

fn draw(number: usize, kind: Kind, random: &mut StdRng) -> Fault {
    let (role, longest_ms) = match kind {
        Kind::KillServer => ("server", 1000),
        Kind::KillScheduler => ("scheduler", 1000),
        Kind::KillWorker | Kind::PauseWorker => ("worker", 2500),
        _ => ("", 5000),
    };
    let steps: Vec<Step> = STEPS.into_iter().filter(|step| step.0.starts_with(role)).collect();
    let after = Timing::After(Duration::from_millis(random.random_range(0..60)));
    let timing = match kind {
        Kind::LoseReply | Kind::DelayReply => Timing::BetweenCommitAndReply,
        _ => *[Timing::Before, Timing::BetweenCommitAndReply, after].choose(random).unwrap(),
    };
    Fault {
        number,
        kind,
        step: *steps.choose(random).unwrap(),
        timing,
        lasts: Duration::from_millis(random.random_range(longest_ms / 5..longest_ms)),
        skill: SKILLS.choose(random).unwrap().id,
    }
}
