//! Who is at the other end of a connection that lasts.

use axum::http::{HeaderMap, StatusCode};
use errand_store::Store;

use super::Principal;
use crate::access;
use crate::error::Error;

/// An agent is looked up anew for each request and after each wait for data, so that a revoked
/// token or an edited agent.yml counts at once.
#[derive(Clone)]
pub(super) enum Identity {
    Known(Principal),
    Token(String),
    Agent(String),
}

impl Identity {
    pub fn of_request(principal: &Principal, headers: &HeaderMap) -> Self {
        match (principal, access::bearer(headers)) {
            (Principal::Agent(_), Some(token)) => Self::Token(token.to_owned()),
            _ => Self::Known(principal.clone()),
        }
    }

    pub async fn principal(&self, store: &Store) -> Result<Principal, Error> {
        let agent = match self {
            Self::Known(principal) => return Ok(principal.clone()),
            Self::Agent(id) => store.agent(id).await?,
            Self::Token(token) => store.agent_with(token).await?.ok_or_else(|| {
                Error::new(StatusCode::UNAUTHORIZED, "the token has been revoked")
            })?,
        };
        Ok(Principal::Agent(agent.into()))
    }
}
