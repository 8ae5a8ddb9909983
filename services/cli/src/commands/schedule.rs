//! `errand schedule`.

use std::path::Path;

use errand_connector::{Diagnostic, Folder, Skill, nearest};
use errand_store::Address;
use jiff::Timestamp;

use crate::exit::{self, SUCCESS, Status};
use crate::output::{Output, say};
use crate::session::Session;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// CONNECTOR/SKILL
    skill: Address,
    /// List the times after this one, such as 2027-03-27T00:00:00Z; a time with no offset is in the skill's zone [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(..=100_000))]
    count: u32,
}

impl Args {
    /// Whether the answer is in the home's own folder, which saves starting a database.
    pub fn is_in(&self, home: &Path) -> bool {
        home.join("connectors").join(&self.skill.instance.connector).is_dir()
    }
}

pub fn from_folder(args: &Args, settings: &Settings, output: Output) -> Status {
    let folder = Folder::read(
        &settings.home.join("connectors").join(&args.skill.instance.connector),
        &settings.zone(),
    );
    let skills = || folder.skills.iter().map(|(definition, ..)| &definition.skill);
    let skill = skills().find(|skill| skill.id == args.skill.skill).ok_or_else(|| {
        let errors: Vec<_> = folder
            .diagnostics
            .iter()
            .filter(|found| found.is_error())
            .map(Diagnostic::to_string)
            .collect();
        let advice = if errors.is_empty() {
            nearest(&args.skill.skill, skills().map(|skill| skill.id.as_str()))
        } else {
            errors.join("\n")
        };
        exit::invalid(format_args!("there is no working skill {}. {advice}", args.skill))
    })?;
    print(skill, args, output)
}

pub async fn from_database(session: &Session, args: &Args, output: Output) -> Status {
    print(&session.store.target(&args.skill).await?.definition.skill, args, output)
}

fn print(skill: &Skill, args: &Args, output: Output) -> Status {
    let from = match args.from.as_deref().map(str::trim) {
        None => Timestamp::now(),
        Some(text) => text
            .parse()
            .or_else(|_| skill.timezone.to_timestamp(text.parse()?))
            .map_err(|_: jiff::Error| {
                exit::invalid(format_args!(
                    "--from: `{text}` is not a time; write it as 2027-03-27 or 2027-03-27T09:00:00Z"
                ))
            })?,
    };
    let times: Vec<_> =
        std::iter::successors(skill.next_firing(from), |time| skill.next_firing(*time))
            .take(args.count as usize)
            .collect();
    if skill.triggers.schedules.is_empty() {
        say(format_args!("{} has no schedule.", args.skill));
    }
    let lines: Vec<_> =
        times.iter().map(|time| format!("{time}  {}", in_zone(*time, skill))).collect();
    output.show(&times, lines.join("\n")).and(SUCCESS)
}

pub fn in_zone(time: Timestamp, skill: &Skill) -> String {
    time.to_zoned_datetime(skill.timezone.clone()).strftime("%a %Y-%m-%d %H:%M %Z").to_string()
}
