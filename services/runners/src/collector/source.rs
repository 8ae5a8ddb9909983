//! Tells a sync, whose first run brings what was already there, from a run that brings news.

use errand_connector::expr::Scope;
use errand_connector::skill::{Format, Op, Runner};

use crate::Job;

/// The partition that a skill with no cursor lists, if this run is a sync.
pub(super) fn synced_partition(job: &Job, scope: &Scope) -> Option<String> {
    let skill = &job.definition.skill;
    if matches!(skill.runner, Some(Runner::Store(_) | Runner::Import(_))) {
        return None;
    }
    let only_reads = job.payload.is_null() && skill.op == Op::Read && skill.llm().is_none();
    let records = skill.record_blocks().rfind(|records| {
        let lists = !records.each.is_empty()
            || matches!(records.format, Some(Format::Csv | Format::JsonLines))
            || matches!(skill.runner, Some(Runner::Subprocess(_)))
            || skill.replaces_a_file();
        records.stores && (records.snapshot.is_some() || (only_reads && lists))
    })?;
    // A partition that depends on an item cannot be named yet, so the skill stands for them all.
    Some(skill.partition(records, scope).unwrap_or_default())
}

/// Migration 35 made the same names for what earlier releases had synced.
pub(super) fn name(job: &Job, cursor: Option<&str>, partition: Option<&str>) -> Option<String> {
    let skill = &job.definition.skill.id;
    let of_cursor = cursor.map(|name| format!("cursor {name}"));
    of_cursor.or_else(|| partition.map(|partition| format!("skill {skill} {partition}")))
}
