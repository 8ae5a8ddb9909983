//! What starts a skill, and with which inputs.

use jiff::Timestamp;
use serde_json::Value;

use super::call::read_skill_name;
use super::{
    Credentials, Import, Incidents, Input, Reader, RecordSource, RecordTrigger, Skill, Watch,
    Webhook,
};
use crate::expr::Scope;
use crate::node::Node;
use crate::template::{JsonTemplate, Part};
use crate::{Invalid, Manifest, Object, Schedule, nearest};

const MAX_RUNS_PER_FIRING: usize = 100_000;

#[derive(Debug, Clone, Default)]
pub struct Triggers {
    pub schedules: Vec<Schedule>,
    /// Whether a firing that was missed during downtime is made up, once.
    pub catch_up: bool,
    pub webhook: Option<Webhook>,
    pub incidents: Option<Incidents>,
    pub watches: Vec<Watch>,
    pub records: Option<RecordTrigger>,
    /// The skills, of any connector, whose success starts this one, each with its line.
    pub after: Vec<(String, usize)>,
    for_each: Option<JsonTemplate>,
}

impl Triggers {
    pub(super) fn read(root: &Node, reader: &mut Reader, manifest: &Manifest) -> Self {
        let mut triggers = Self {
            catch_up: root.field("catch_up", Node::boolean).unwrap_or(true),
            after: root.list("after", |node| Some((read_skill_name(node)?, node.line()))),
            for_each: root.field("for_each", |node| reader.json(node)),
            ..Self::default()
        };
        let refresh = manifest.refresh.as_ref();
        let mut refreshes =
            refresh.is_some_and(|refresh| refresh.skill.as_deref() == Some(reader.skill_id));
        let mut sources = Vec::new();
        for node in root.get("trigger").iter().flat_map(Node::items) {
            let Some(trigger) = node.text() else { continue };
            let (name, argument) = trigger.split_once('(').unwrap_or((&trigger, ""));
            let argument =
                argument.trim_matches(|c: char| c.is_whitespace() || "\"'“”‘’)".contains(c));
            match name.trim().to_lowercase().as_str() {
                "on-demand" => {}
                "incident" => triggers.incidents = Some(Incidents::read(root.get("incident"))),
                "cron" => triggers.schedules.extend(
                    Schedule::cron(argument).map_err(|problem| node.error("invalid-cron", problem)),
                ),
                "webhook" => triggers.webhook = Some(Webhook::read(root.get("webhook"), reader)),
                "refresh" if refresh.is_none() => node.warn(
                    "no-refresh",
                    "manifest.json has no `refresh`, so this never fires; add one",
                ),
                "refresh" => refreshes = true,
                "watch" => triggers.watches.extend(
                    Watch::parse(argument)
                        .map_err(|problem| node.error("invalid-trigger", problem)),
                ),
                "record" => sources.extend(
                    RecordSource::parse(argument)
                        .map_err(|problem| node.error("invalid-trigger", problem)),
                ),
                other => {
                    let suggestion = nearest(
                        other,
                        ["on-demand", "cron", "webhook", "refresh", "incident", "watch", "record"],
                    );
                    node.error(
                        "invalid-trigger",
                        format!(
                            "`{trigger}` is not a trigger; a schedule reads cron(\"0 2 * * *\"), \
                            and inside `[…]` needs quotes around it. {suggestion}"
                        ),
                    );
                }
            }
        }
        triggers
            .schedules
            .extend(refresh.filter(|_| refreshes).map(|refresh| refresh.schedule.clone()));
        if let Some(node) = root.get("webhook").filter(|_| triggers.webhook.is_none()) {
            node.warn(
                "unknown-key",
                "ignored, because the skill lacks `trigger: webhook`; add that",
            );
        }
        triggers.records = RecordTrigger::read(root, sources, reader);
        triggers.check_inputs(root, reader);
        triggers
    }

    /// Checks that `watch` and the import runner go together, and that no other input is required.
    pub(super) fn check_files(&self, root: &Node, imports: bool, inputs: &[Input]) {
        let node = root.get("trigger").or(root.get("after")).unwrap_or_else(|| root.clone());
        let brings_no_file = !self.schedules.is_empty()
            || self.webhook.is_some()
            || !self.after.is_empty()
            || self.records.is_some()
            || self.incidents.is_some();
        if imports && brings_no_file {
            node.error(
                "invalid-trigger",
                "an import needs a file, which only watch(\"inbox/*\") brings; remove any other \
                trigger, and `after`",
            );
        } else if !imports && !self.watches.is_empty() {
            node.error(
                "invalid-trigger",
                "only `runner: import` can watch; let an import skill keep the file, and give \
                this one `after`",
            );
        }
        let is_unfed = |input: &&Input| input.must_be_given() && input.name != Import::FILE;
        if let Some(Input { name, .. }) =
            inputs.iter().find(is_unfed).filter(|_| !self.watches.is_empty())
        {
            node.error(
                "missing-input",
                format!("a dropped file has no value for the input `{name}`; give it a `default`"),
            );
        }
    }

    /// A schedule or a webhook cannot ask anyone, so every required input must have a source.
    fn check_inputs(&self, root: &Node, reader: &Reader) {
        let names = || reader.inputs.iter().map(|input| input.name.as_str());
        for set in
            root.get("for_each").iter().flat_map(Node::items).filter(|set| !set.value.is_string())
        {
            for (name, node) in
                set.entries().into_iter().filter(|(name, _)| !names().any(|known| known == *name))
            {
                node.error(
                    "unknown-input",
                    format!("`{name}` is not one of the `inputs`. {}", nearest(name, names())),
                );
            }
        }
        for input in reader.inputs.iter().filter(|input| input.must_be_given()) {
            if self
                .webhook
                .as_ref()
                .is_some_and(|webhook| webhook.inputs.iter().all(|(name, _)| *name != input.name))
            {
                let message = format!(
                    "a delivery has no value for the input `{}`; add it to `webhook.inputs`",
                    input.name
                );
                root.get("trigger").unwrap_or_else(|| root.clone()).error("missing-input", message);
            }
        }
        if self.schedules.is_empty() || self.for_each.is_some() {
            return;
        }
        for input in reader.inputs.iter().filter(|input| input.must_be_given()) {
            if file_naming(&reader.credentials, &input.name).is_none() {
                let message = format!(
                    "the schedule has no value for the input `{}`; add `for_each` or a `default`",
                    input.name
                );
                root.get("trigger").unwrap_or_else(|| root.clone()).error("missing-input", message);
            }
        }
    }
}

impl Skill {
    pub fn next_firing(&self, after: Timestamp) -> Option<Timestamp> {
        self.triggers
            .schedules
            .iter()
            .filter_map(|schedule| schedule.next_after(after, &self.timezone))
            .min()
    }

    /// The schedules with their time zone, if the skill runs and has any.
    pub fn schedule_text(&self) -> Option<String> {
        let schedules: Vec<_> = self.triggers.schedules.iter().map(ToString::to_string).collect();
        let zone = self.timezone.iana_name().unwrap_or("UTC");
        (self.runner.is_some() && !schedules.is_empty())
            .then(|| format!("{} {zone}", schedules.join("; ")))
    }

    /// The inputs of each run of one firing, given the names of the connector's credentials.
    pub fn firing_inputs(
        &self,
        config: &Object,
        credentials: &[String],
    ) -> Result<Vec<Object>, Invalid> {
        let Some(for_each) = &self.triggers.for_each else {
            let required = self.inputs.iter().filter(|input| input.must_be_given());
            let from_files = required.filter_map(|input| {
                let (before, after) = file_naming(&self.credentials, &input.name)?;
                Some((
                    input.name.clone(),
                    Credentials::names_between(before, after, credentials).into(),
                ))
            });
            return combinations(from_files.collect());
        };
        match for_each.render(&Value::Null, &Scope::of_config(config))? {
            Some(Value::Object(lists)) => combinations(lists),
            Some(Value::Array(sets)) if sets.len() > MAX_RUNS_PER_FIRING => Err(too_many_runs()),
            Some(Value::Array(sets)) if sets.iter().all(Value::is_object) => {
                Ok(sets.iter().filter_map(Value::as_object).cloned().collect())
            }
            _ => Err(Invalid(format!(
                "`for_each` of {} must give input names with lists of values, or a list of inputs",
                self.id
            ))),
        }
    }
}

/// The text before and after `input` in the name of a credential file.
fn file_naming<'c>(credentials: &'c Credentials, input: &str) -> Option<(&'c str, &'c str)> {
    credentials.files.iter().find_map(|file| match &file.parts[..] {
        [Part::Text(before), Part::Input { name, .. }] if name == input => {
            Some((before.as_str(), ""))
        }
        [Part::Text(before), Part::Input { name, .. }, Part::Text(after)] if name == input => {
            Some((before.as_str(), after.as_str()))
        }
        _ => None,
    })
}

fn too_many_runs() -> Invalid {
    Invalid(format!("`for_each` gives more than {MAX_RUNS_PER_FIRING} runs; shorten its lists"))
}

fn combinations(lists: Object) -> Result<Vec<Object>, Invalid> {
    let mut sets = vec![Object::new()];
    for (name, values) in lists {
        let values = if let Value::Array(values) = values { values } else { vec![values] };
        if sets.len() * values.len() > MAX_RUNS_PER_FIRING {
            return Err(too_many_runs());
        }
        let extend = |set: &Object, value: &Value| {
            set.clone().into_iter().chain([(name.clone(), value.clone())]).collect()
        };
        sets = sets.iter().flat_map(|set| values.iter().map(|value| extend(set, value))).collect();
    }
    Ok(sets)
}
