//! One run, as the body of `POST /v1/_runs` asks for it.

use errand_connector::text::{excerpt, plain};
use errand_connector::{Object, nearest};
use errand_control::run_options;
use errand_store::{Address, RunOptions};
use serde_json::Value;

const FIELDS: [&str; 6] = ["skill", "inputs", "run_at", "delay", "priority", "idempotency_key"];

pub(super) struct RunRequest {
    pub address: Address,
    pub inputs: Object,
    pub options: RunOptions,
    pub key: Option<String>,
}

impl RunRequest {
    /// A field that is null counts as absent.
    pub fn read(run: Value) -> Result<Self, String> {
        let Value::Object(mut run) = run else {
            return Err(r#"a run must be an object, such as {"skill": "CONNECTOR/SKILL"}"#.into());
        };
        if let Some(name) = run.keys().find(|name| !FIELDS.contains(&name.as_str())) {
            return Err(format!(
                "`{}` is not a field of a run, and a skill's inputs go under `inputs`. {}",
                excerpt(name, 60),
                nearest(name, FIELDS)
            ));
        }
        let address = field(&run, "skill", str::parse::<Address>)?
            .ok_or("`skill` is missing; give it as CONNECTOR/SKILL")?;
        let mut options = RunOptions {
            run_at: field(&run, "run_at", |text| run_options::run_at(text, None))?,
            delay: field(&run, "delay", run_options::delay)?,
            priority: field(&run, "priority", run_options::priority)?.unwrap_or_default(),
        };
        if options.run_at.is_some() && options.delay.is_some() {
            return Err("give `run_at` or `delay`, not both".into());
        }
        options.delay = options.delay.filter(|delay| !delay.is_zero());
        let key = field(&run, "idempotency_key", |key| Ok(key.to_owned()))?;
        let inputs = match run.remove("inputs") {
            None | Some(Value::Null) => Object::new(),
            Some(Value::Object(inputs)) => inputs,
            Some(_) => return Err(r#"`inputs` must be an object, such as {"n": 1}"#.into()),
        };
        Ok(Self { address, inputs, options, key: key.filter(|key| !key.is_empty()) })
    }
}

fn field<T>(
    run: &Object,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    match run.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(value @ (Value::String(_) | Value::Number(_))) => {
            parse(&plain(value)).map(Some).map_err(|problem| format!("`{name}`: {problem}"))
        }
        Some(_) => Err(format!("`{name}` must be a string or a number")),
    }
}
