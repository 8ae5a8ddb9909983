//! What a connector can reach, for an operator to judge before it runs.

mod hosts;
mod survey;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Serialize, Serializer};

use self::survey::Survey;
use crate::expr::Scope;
use crate::skill::Op;
use crate::{Folder, Object};

/// Sorted lines for people. A line that the approved reach lacks needs a new grant.
type Lines = BTreeSet<String>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Reach {
    pub hosts: Lines,
    pub credentials: Lines,
    pub programs: Lines,
    /// Files and folders on the host, outside the connector's outputs.
    pub paths: Lines,
    pub outputs: Lines,
    /// The skills that change something outside.
    pub actions: Lines,
    /// The highest `op` that it asks to run without approval.
    #[serde(serialize_with = "serialize_op")]
    pub autonomy: Op,
    pub models: Lines,
    /// Other connectors' skills.
    pub calls: Lines,
    /// The stored data, and the results of other connectors' runs, that it reads.
    pub data: Lines,
    pub schedules: Lines,
    pub webhooks: Lines,
    /// What it is told of other connectors' runs, with the first line of their errors.
    pub incidents: Lines,
}

impl Reach {
    /// With the defaults of its settings. A skill with an error cannot run, and so adds nothing.
    pub fn of(folder: &Folder) -> Self {
        Self::with_settings(folder, &Object::new())
    }

    /// With the operator's values over the defaults.
    pub fn with_settings(folder: &Folder, chosen: &Object) -> Self {
        let Some((manifest, _)) = &folder.manifest else { return Self::default() };
        let config = manifest.config_with(chosen);
        let (reach, scope) = (Self::default(), Scope::of_config(&config));
        let mut survey = Survey { reach, connector: &folder.id, manifest, config, scope };
        survey.manifest();
        folder.skills.iter().for_each(|(definition, ..)| survey.skill(&definition.skill));
        survey.reach
    }

    /// What this has and `other` lacks.
    pub fn beyond(&self, other: &Self) -> Self {
        Self {
            hosts: &self.hosts - &other.hosts,
            credentials: &self.credentials - &other.credentials,
            programs: &self.programs - &other.programs,
            paths: &self.paths - &other.paths,
            outputs: &self.outputs - &other.outputs,
            actions: &self.actions - &other.actions,
            autonomy: if self.autonomy > other.autonomy { self.autonomy } else { Op::Read },
            models: &self.models - &other.models,
            calls: &self.calls - &other.calls,
            data: &self.data - &other.data,
            schedules: &self.schedules - &other.schedules,
            webhooks: &self.webhooks - &other.webhooks,
            incidents: &self.incidents - &other.incidents,
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// An indented line for each entry, under its heading, with no line break at the end.
impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unasked = format!("{}, without asking for approval", self.autonomy.name());
        let autonomy = (self.autonomy > Op::Read).then_some(unasked).into_iter().collect();
        let sections = [
            ("hosts", &self.hosts),
            ("credentials", &self.credentials),
            ("programs", &self.programs),
            ("paths", &self.paths),
            ("outputs", &self.outputs),
            ("actions", &self.actions),
            ("autonomy", &autonomy),
            ("models", &self.models),
            ("calls", &self.calls),
            ("data", &self.data),
            ("schedules", &self.schedules),
            ("webhooks", &self.webhooks),
            ("incidents", &self.incidents),
        ];
        let mut rows = Vec::new();
        for (heading, lines) in sections {
            for (index, line) in lines.iter().enumerate() {
                // The text is untrusted, and must not be able to fake extra rows.
                let line = line.replace(|c: char| c.is_control(), "\u{fffd}");
                rows.push(format!("  {:<12} {line}", if index == 0 { heading } else { "" }));
            }
        }
        f.write_str(&if rows.is_empty() { "  nothing".into() } else { rows.join("\n") })
    }
}

fn serialize_op<S: Serializer>(op: &Op, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(if *op == Op::Read { "read-only" } else { op.name() })
}
