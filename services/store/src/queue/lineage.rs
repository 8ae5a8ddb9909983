//! The runs that led to a run, by every kind of link.

use std::collections::HashMap;

use crate::{Address, Result, RunId, RunKind, Store};

#[derive(Debug, Default)]
pub struct Lineage {
    /// The run itself, then its parent, and so on.
    runs: Vec<Link>,
}

#[derive(Debug, sqlx::FromRow)]
struct Link {
    /// The run whose lineage this is part of.
    descendant: RunId,
    #[sqlx(flatten)]
    address: Address,
    kind: RunKind,
    trace: Option<String>,
}

impl Lineage {
    /// The `traceparent` under which the run was queued.
    pub fn trace(&self) -> Option<&str> {
        self.runs.first()?.trace.as_deref()
    }

    pub fn follows_an_incident(&self) -> bool {
        self.runs.iter().any(|run| run.kind == RunKind::Incident)
    }

    pub fn triggered_runs(&self) -> usize {
        self.runs.iter().filter(|run| run.kind == RunKind::Record).count()
    }

    /// If a change started `skill` on the way here: the skills from that run to this one.
    pub fn since_trigger_of(&self, skill: &Address) -> Option<Vec<String>> {
        let is_its = |run: &Link| run.kind == RunKind::Record && run.address == *skill;
        let since = &self.runs[..=self.runs.iter().position(is_its)?];
        Some(since.iter().rev().map(|run| run.address.to_string()).collect())
    }
}

impl Store {
    /// A run that has been pruned has none.
    pub async fn lineages(&self, runs: &[RunId]) -> Result<HashMap<RunId, Lineage>> {
        let links: Vec<Link> = sqlx::query_as(
            "WITH RECURSIVE chain AS (
                SELECT id AS descendant, 0 AS height, parent, lane, kind, trace
                FROM unnest($1::bigint[]) id,
                    LATERAL (SELECT parent, lane, kind, trace FROM run_data r
                        WHERE r.id = id.id LIMIT 1) r
                UNION ALL
                SELECT descendant, height + 1, r.parent, r.lane, r.kind, NULL
                FROM chain, LATERAL (SELECT * FROM run_data WHERE id = chain.parent LIMIT 1) r
            )
            SELECT descendant, kind, trace, connector, instance, skill
            FROM chain, LATERAL (SELECT * FROM lanes WHERE id = chain.lane LIMIT 1) l
            ORDER BY height",
        )
        .bind(runs)
        .fetch_all(self.pool())
        .await?;
        let mut lineages: HashMap<RunId, Lineage> = HashMap::new();
        for link in links {
            lineages.entry(link.descendant).or_default().runs.push(link);
        }
        Ok(lineages)
    }
}
