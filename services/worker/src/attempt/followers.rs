//! Makes the runs of the skills that come `after` one that has succeeded.

use errand_connector::{Invalid, Object};
use errand_runners::RunError;
use errand_store::{Address, Claimed, Follower, RunKind, Target, Trigger};
use serde_json::Value;

use crate::Worker;
use crate::retry::{retry, retry_transient};

/// Each gets `result` as its payload, and those of `inputs` that it declares too.
pub(super) async fn of(
    worker: &Worker,
    run: &Claimed,
    inputs: &Object,
    result: &Value,
) -> Result<Vec<Follower>, RunError> {
    let (chain, mut followers) = (chain(worker, run).await?, Vec::new());
    for address in &retry(|| worker.store.followers(&run.address)).await? {
        match retry_transient(|| worker.store.target(address)).await {
            Ok(target) => followers.push(follower(&target, run, &chain, inputs.clone(), result)),
            Err(error) => tracing::error!(%error, "cannot start {address} after this run"),
        }
    }
    Ok(followers)
}

/// The skills whose runs led to this one, the first first, and then its own.
async fn chain(worker: &Worker, run: &Claimed) -> Result<Vec<Address>, RunError> {
    if run.depth == 0 && run.kind != RunKind::After {
        return Ok(vec![run.address.clone()]);
    }
    let callers = retry(|| worker.store.callers(run.claim.run)).await?;
    Ok(callers.into_iter().rev().map(|caller| caller.address).collect())
}

fn follower(
    target: &Target,
    leader: &Claimed,
    chain: &[Address],
    mut inputs: Object,
    result: &Value,
) -> Follower {
    let (skill, origin) = (&target.definition.skill, Trigger::After { run: leader.claim.run });
    inputs.retain(|name, _| skill.inputs.iter().any(|input| input.name == *name));
    let prepared =
        check_cycle(chain, &target.address).and_then(|()| target.prepare(&inputs, origin));
    let run = prepared.unwrap_or_else(|error| target.refuse(&inputs, origin, &error));
    if skill.ignores_payload() {
        Follower { run, takes_counts: false }
    } else if result.is_null() {
        Follower { run, takes_counts: true }
    } else {
        Follower { run: run.carrying(result), takes_counts: false }
    }
}

/// Validation sees only one connector, so a circle through several is found here.
fn check_cycle(chain: &[Address], next: &Address) -> Result<(), Invalid> {
    let Some(start) = chain.iter().rposition(|earlier| earlier == next) else { return Ok(()) };
    let circle: Vec<String> = chain[start..].iter().chain([next]).map(Address::to_string).collect();
    Err(Invalid(format!(
        "after-cycle: `after` leads back to {next}, which would never stop; break the circle {}",
        circle.join(" → ")
    )))
}
