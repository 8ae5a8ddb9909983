//! Agents' grants and tokens.

use std::collections::BTreeSet;

use errand_connector::{Agent, DataAccess, Skill, nearest};
use errand_store::{Address, Error, FeedName, Result, Store};

/// Describes the first of an agent's grants that matches no skill in `catalog`.
pub fn unknown_grant(agent: &Agent, catalog: &[(Address, String)]) -> Option<String> {
    agent.grants.iter().find_map(|grant| {
        let only = Agent { grants: vec![grant.clone()], ..Agent::default() };
        let is_known = catalog
            .iter()
            .any(|(at, _)| only.may_call(&at.instance.connector, &at.instance.name, &at.skill));
        let names: BTreeSet<String> = catalog
            .iter()
            .flat_map(|(at, _)| [at.instance.to_string(), at.to_string()])
            .filter(|name| !name.ends_with(Skill::CHAT))
            .collect();
        (!is_known).then(|| {
            format!(
                "`{}` names nothing that is enabled. {}",
                grant.written,
                nearest(&grant.written, names.iter().map(String::as_str))
            )
        })
    })
}

/// Describes the first entry of an agent's `data` that names no instance or dataset.
pub async fn unknown_data(store: &Store, agent: &Agent) -> Result<Option<String>> {
    for grant in &agent.data.grants {
        if let Ok(feed) = grant.to_string().parse::<FeedName>() {
            match store.open_feed(&feed, &DataAccess::all(), "").await {
                Err(Error::NotFound(problem)) => return Ok(Some(problem)),
                opened => opened?,
            };
            continue;
        }
        let instances: Vec<_> =
            store.instances().await?.into_iter().map(|known| known.instance).collect();
        if !instances.iter().any(|known| grant.covers(&known.connector, &known.name)) {
            let names: Vec<String> = instances.iter().map(ToString::to_string).collect();
            let advice = nearest(&grant.to_string(), names.iter().map(String::as_str));
            return Ok(Some(format!("`{grant}` in `data` names no connector. {advice}")));
        }
    }
    Ok(None)
}

/// Returns how many there were. An agent whose file is gone can still lose its tokens.
pub async fn revoke_tokens(store: &Store, agent: &str, actor: &str) -> Result<u64> {
    let revoked = store.revoke_tokens(agent, actor).await?;
    if revoked == 0 {
        store.agent(agent).await?;
    }
    Ok(revoked)
}
