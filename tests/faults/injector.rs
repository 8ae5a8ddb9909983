//! Inflicts faults, several at a time. A fault's length is the only thing here that is slept.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use super::cluster::{Cluster, LEASE};
use super::load::{Load, Stopper};
use super::plan::{Fault, Kind, Timing};
use super::proxy::Side;
use super::skills::{CONCURRENCY, RATE_PER_SECOND, Skill};
use super::{disk, memory, setting};
use crate::harness::*;

/// About what a fault takes, with the wait for its statement. As many overlap as keep the pace.
const USUAL_LENGTH: Duration = Duration::from_millis(4250);

/// When a fault excuses what would otherwise be a breach.
#[derive(Default)]
pub struct Allowances {
    /// Times around which a rate may be passed, and by how many requests.
    pub requests: Vec<(Range<Instant>, usize)>,
    /// Times within which the clock jumped.
    pub jumps: Vec<Range<Instant>>,
}

pub struct Injector<'c> {
    cluster: &'c Cluster,
    load: &'c Load<'c>,
    allowances: Mutex<Allowances>,
    editing: Mutex<()>,
    at_the_clock: Mutex<()>,
    at_the_caps: Mutex<()>,
    /// A full disk waits for the mirror, which a kill holds up while it waits for the scheduler.
    at_the_scheduler: Mutex<()>,
}

impl<'c> Injector<'c> {
    pub fn on(cluster: &'c Cluster, load: &'c Load<'c>) -> Self {
        let (allowances, editing, at_the_clock, at_the_caps, at_the_scheduler) = Default::default();
        Self { cluster, load, allowances, editing, at_the_clock, at_the_caps, at_the_scheduler }
    }

    pub fn allowances(self) -> Allowances {
        self.allowances.into_inner().unwrap()
    }

    pub fn inflict_all(&self, faults: &[Fault]) {
        let (began, due) = (Instant::now(), Mutex::new(faults.iter()));
        let pace = Duration::from_millis(setting("FAULTS_PACE_MS", 850) as u64);
        let is_over = AtomicBool::new(false);
        let next = || if is_over.load(SeqCst) { None } else { due.lock().unwrap().next() };
        scope(|scope| {
            for _ in 0..USUAL_LENGTH.as_millis().div_ceil(pace.as_millis()) {
                scope.spawn(|| {
                    let _stopper = Stopper(&is_over);
                    while let Some(fault) = next() {
                        sleep((pace * fault.number as u32).saturating_sub(began.elapsed()));
                        let at = jiff::Timestamp::now();
                        eprintln!("{at:.3} {fault:?}");
                        self.inflict(fault);
                        let took = jiff::Timestamp::now().duration_since(at).as_secs_f32();
                        eprintln!("  fault {} took {took:.1} s", fault.number);
                    }
                });
            }
        });
    }

    pub fn inflict(&self, fault: &Fault) {
        let _alone = matches!(fault.kind, Kind::FillDisk | Kind::KillScheduler)
            .then(|| self.at_the_scheduler.lock().unwrap());
        match fault.kind {
            Kind::HangUp => self.cluster.outside.hang_up_on_a_write(),
            Kind::FillDisk => disk::fill(self.cluster, fault.lasts),
            Kind::EditSkill => self.edit(fault),
            Kind::Outage => self.cluster.outside.be_down(fault.lasts),
            Kind::JumpClock => self.jump_clock(fault),
            Kind::CapMemory => {
                let _alone = self.at_the_caps.lock().unwrap();
                memory::exhaust(self.cluster, self.load);
            }
            _ => self.strike(fault),
        }
    }

    /// Waits for the fault's statement, and strikes the process that sent it.
    fn strike(&self, &Fault { kind, step: (role, sql), timing, lasts, .. }: &Fault) {
        let side = if timing == Timing::Before { Side::Request } else { Side::Reply };
        let caught = self.cluster.proxy.set_trap(role, sql, side)();
        let (connection, mut held) = (caught.connection.clone(), Some(caught));
        if let Timing::After(delay) = timing {
            drop(held.take());
            sleep(delay);
        }
        let victim = self.cluster.role(&connection.link.name);
        match kind {
            Kind::KillServer | Kind::KillScheduler | Kind::KillWorker => victim.kill_for(lasts),
            Kind::PauseWorker => victim.with(|process| {
                process.signal(Signal::STOP);
                drop(held.take());
                sleep(LEASE + lasts);
                // One that was paused in the act of sending sends now, whatever the rate.
                self.allow(CONCURRENCY, || process.signal(Signal::CONT));
            }),
            Kind::CrashPostgres => self.cluster.postgres.crash(),
            Kind::FailOver => self.cluster.postgres.fail_over(),
            Kind::LoseReply => connection.cut(),
            Kind::DelayReply => sleep(lasts),
            Kind::CutLink => victim.link.cut(),
            Kind::StallLink => {
                let _stalled = victim.link.stall();
                sleep(lasts);
            }
            _ => unreachable!(),
        }
    }

    fn jump_clock(&self, fault: &Fault) {
        let _alone = self.at_the_clock.lock().unwrap();
        let jump = |from, to| {
            // A jump forwards ends a rate's window early.
            let extra = if to > from { RATE_PER_SECOND } else { 0 };
            let time = self.allow(extra, || self.cluster.postgres.move_clock(from, to));
            self.allowances.lock().unwrap().jumps.push(time);
        };
        let days = if fault.number.is_multiple_of(2) { 30 } else { -30 };
        jump(0, days);
        sleep(fault.lasts);
        jump(days, 0);
    }

    fn allow(&self, extra_requests: usize, act: impl FnOnce()) -> Range<Instant> {
        let began = Instant::now();
        act();
        let time = began..Instant::now();
        self.allowances.lock().unwrap().requests.push((time.clone(), extra_requests));
        time
    }

    /// Saves the skill half-written, as an editor may, and then whole.
    fn edit(&self, &Fault { skill, number, lasts, .. }: &Fault) {
        let (_alone, errand) = (self.editing.lock().unwrap(), &self.cluster.errand);
        let version = || {
            self.cluster.postgres.ask(&format!("SELECT version FROM skills WHERE id = '{skill}'"))
        };
        let before = wait_for("Postgres", version);
        errand.write(&format!("skills/{skill}.md"), "---\n{ runner: \n---\n");
        sleep(lasts / 2);
        Skill::named(skill).write(errand, number);
        wait_until("an edit to be published", || version().is_some_and(|now| now != before));
    }
}
