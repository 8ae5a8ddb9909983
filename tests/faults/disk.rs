//! Makes the mirror's writes fail, in the kernel.
//!
//! Without privileges, that is by a limit on the size of the scheduler's files. `FAULTS_DISK` names
//! a small file system instead, which holds the mirror and is really filled.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::binary;
use super::cluster::Cluster;
use super::memory::CAP_KIB;
use crate::harness::*;

const LARGEST_DISK: u64 = 256 << 20;

fn small_disk() -> Option<PathBuf> {
    let disk = PathBuf::from(std::env::var_os("FAULTS_DISK")?);
    let size = rustix::fs::statvfs(&disk).map(|disk| disk.f_blocks * disk.f_frsize).unwrap();
    assert!(size <= LARGEST_DISK, "FAULTS_DISK is filled up, so it must be of at most 256 MiB");
    Some(disk)
}

/// A command whose files can have so many blocks of 512 bytes. With the signal ignored, a write past
/// that is cut short and then fails, as on a full disk.
pub fn limited_command(home: &Errand, blocks: &str, line: &str) -> Command {
    let mut command = home.command_of(Path::new("/bin/sh"), "-c");
    let limits = format!("ulimit -S -f {blocks}; ulimit -S -d {CAP_KIB}; ulimit -c 0");
    command.arg(format!(r#"trap '' XFSZ; {limits}; exec "$0" {line}"#)).arg(binary());
    command
}

/// Moves the connector's `data/` to the small disk, if there is one.
pub fn attach(errand: &Errand) {
    if let Some(disk) = small_disk() {
        let folder = tempfile::tempdir_in(disk).unwrap().keep();
        std::os::unix::fs::symlink(folder, errand.path("data")).unwrap();
    }
}

/// Keeps the disk full for `lasts`, and until the mirror has run into that.
pub fn fill(cluster: &Cluster, lasts: Duration) {
    cluster.role("scheduler").with(|scheduler| {
        let began = Instant::now();
        let failures = |error| scheduler.log().matches(error).count();
        let stay_full = |error, top_up: &mut dyn FnMut()| {
            let before = failures(error);
            wait_until("the mirror to find its disk full", || {
                top_up();
                failures(error) > before && began.elapsed() > lasts
            });
        };
        if let Some(disk) = small_disk() {
            let mut ballast = tempfile::tempfile_in(disk).unwrap();
            return stay_full("(os error 28)", &mut || {
                drop(io::copy(&mut io::repeat(0), &mut ballast))
            });
        }
        // The limit falls inside the next line of the notes, and leaves the scheduler its own log.
        let pid = Pid::from_raw(scheduler.pid().cast_signed());
        let (usual, room) = (getrlimit(Resource::Fsize), scheduler.log().len() as u64 + 16384);
        let notes = cluster.errand.path("data/note.jsonl").metadata().map_or(0, |file| file.len());
        let current = Some(room.max(notes + 10));
        prlimit(pid, Resource::Fsize, Rlimit { current, ..usual }).unwrap();
        stay_full("(os error 27)", &mut || ());
        prlimit(pid, Resource::Fsize, usual).unwrap();
    });
}
