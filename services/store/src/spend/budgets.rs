//! Which limits hold for a model's call: those of folders, the operator's, and the defaults.

use std::collections::HashMap;
use std::fmt;

use errand_connector::skill::{Spending, Usd};
use errand_connector::{Agent, Definition};

use crate::{Address, Instance, Result, RunId, Store};

const DEFAULT_RUN_TOKENS: i64 = 500_000;
const DEFAULT_SKILL_DAILY_TOKENS: i64 = 2_000_000;
const DEFAULT_DAILY_TOKENS: i64 = 10_000_000;
const DEFAULT_DAILY_USD: Usd = Usd::dollars(20.0);

/// What a day's spend is counted for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    Installation,
    Connector(Instance),
    Skill(Address),
    Agent(String),
}

/// The limits on one day of a scope, or on one run of a skill.
#[derive(Debug, Clone)]
pub struct Limit {
    pub scope: Scope,
    pub run: Option<RunId>,
    pub tokens: Option<i64>,
    pub usd: Option<Usd>,
    /// Whether someone set `usd`, and so counts on it.
    pub usd_is_chosen: bool,
}

/// The operator's limits.
pub struct Budgets(HashMap<String, Spending>);

impl Budgets {
    pub fn of_installation(&self) -> Limit {
        let defaults = Spending {
            tokens: None,
            daily_tokens: Some(DEFAULT_DAILY_TOKENS),
            daily_usd: Some(DEFAULT_DAILY_USD),
        };
        let chosen = self.chosen(&Scope::Installation);
        Limit {
            usd_is_chosen: chosen.daily_usd.is_some(),
            ..Limit::daily(Scope::Installation, chosen.or(defaults))
        }
    }

    /// The limits on one run of the skill, on its day, and on its connector's day.
    pub fn of_skill(&self, address: &Address, definition: &Definition) -> [Limit; 3] {
        let (skill, connector) =
            (Scope::Skill(address.clone()), Scope::Connector(address.instance.clone()));
        let mut own = self.chosen(&skill).or(definition.skill.budget.spending);
        let shared = self.chosen(&connector).or(definition.manifest.budget.spending);
        let levels = [
            (&skill, own),
            (&connector, shared),
            (&Scope::Installation, self.chosen(&Scope::Installation)),
        ];
        let strictest = levels
            .iter()
            .filter_map(|(scope, level)| Some((*scope, level.tokens?)))
            .min_by_key(|(_, tokens)| *tokens);
        let (set_by, tokens) = strictest.unwrap_or((&skill, DEFAULT_RUN_TOKENS));
        if levels.iter().all(|(_, level)| level.daily_tokens.is_none()) {
            own.daily_tokens = Some(DEFAULT_SKILL_DAILY_TOKENS.max(tokens));
        }
        let run = Limit {
            scope: set_by.clone(),
            run: None,
            tokens: Some(tokens),
            usd: None,
            usd_is_chosen: false,
        };
        [run, Limit::daily(skill, own), Limit::daily(connector, shared)]
    }

    /// The limits on one run that an agent starts, and on its day.
    pub fn of_agent(agent: &Agent) -> [Limit; 2] {
        let day = Limit::daily(Scope::Agent(agent.id.clone()), agent.spending);
        [
            Limit { tokens: agent.spending.tokens, usd: None, usd_is_chosen: false, ..day.clone() },
            day,
        ]
    }

    /// Only what the operator set.
    pub fn chosen(&self, scope: &Scope) -> Spending {
        self.0.get(&scope.key()).copied().unwrap_or_default()
    }
}

impl Limit {
    fn daily(scope: Scope, spending: Spending) -> Self {
        let usd = spending.daily_usd;
        Self { scope, run: None, tokens: spending.daily_tokens, usd, usd_is_chosen: usd.is_some() }
    }
}

impl Scope {
    /// Its name in the database, and on the command line.
    pub fn key(&self) -> String {
        match self {
            Self::Installation => "*".into(),
            Self::Connector(instance) => instance.to_string(),
            Self::Skill(address) => address.to_string(),
            Self::Agent(id) => format!("agent:{id}"),
        }
    }

    /// How to raise its budget called `name`.
    pub fn remedy(&self, name: &str) -> String {
        if let Self::Agent(id) = self {
            return format!("raise `budget.{name}` in {}", Agent::file(id));
        }
        let scope = if *self == Self::Installation { String::new() } else { self.key() + " " };
        format!("raise it with `errand budget {scope}--{}`", name.replace('_', "-"))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Installation => f.write_str("the installation"),
            _ => f.write_str(&self.key()),
        }
    }
}

impl Store {
    pub async fn budgets(&self) -> Result<Budgets> {
        let rows = sqlx::query_as("SELECT scope, tokens, daily_tokens, daily_usd FROM budgets");
        let budget = |(scope, tokens, daily_tokens, usd): (String, _, _, Option<i64>)| {
            (scope, Spending { tokens, daily_tokens, daily_usd: usd.map(Usd) })
        };
        Ok(Budgets(rows.fetch_all(self.pool()).await?.into_iter().map(budget).collect()))
    }

    /// Also wakes the runs that wait for a new day's budget.
    pub async fn set_budget(&self, scope: &Scope, spending: Spending, actor: &str) -> Result<()> {
        sqlx::query(
            "WITH noted AS (INSERT INTO audit (event, actor, detail) VALUES ('budget-set', $5, $6)),
            woken AS (
                UPDATE queue SET run_at = now() WHERE run_at > now() AND (
                    SELECT is_over_daily_budget AND waiting_for IS NOT NULL FROM run_data
                    WHERE id = run)
            )
            INSERT INTO budgets SELECT $1, $2, $3, $4 FROM pg_notify('errand', 'queued')
            ON CONFLICT (scope) DO UPDATE SET tokens = $2, daily_tokens = $3, daily_usd = $4",
        )
        .bind(scope.key()).bind(spending.tokens).bind(spending.daily_tokens)
        .bind(spending.daily_usd.map(|usd| usd.0))
        .bind(actor)
        .bind(serde_json::json!({ "scope": scope.key(), "budget": spending }).to_string())
        .execute(self.pool()).await?;
        Ok(())
    }

    /// Every limit that a call by `run` counts against: its own, those of the runs that wait for
    /// it, and those of the agent that set it all off.
    pub async fn limits(&self, run: RunId) -> Result<Vec<Limit>> {
        let (budgets, mut limits) = (self.budgets().await?, Vec::new());
        for caller in self.callers(run).await? {
            if caller.is_waiting {
                let definition = self.definition(&caller.version).await?;
                let [of_run, of_skill, of_connector] =
                    budgets.of_skill(&caller.address, &definition);
                limits.extend([Limit { run: Some(caller.id), ..of_run }, of_skill, of_connector]);
            }
            if let Some(id) = caller.agent() {
                let [of_run, of_agent] = Budgets::of_agent(&self.agent(id).await?);
                limits.extend([Limit { run: Some(caller.id), ..of_run }, of_agent]);
            }
        }
        limits.push(budgets.of_installation());
        // A run that can never go on should not first wait for a new day.
        limits.sort_by_key(|limit| limit.run.is_none());
        Ok(limits)
    }
}
