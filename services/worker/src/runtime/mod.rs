//! The loops that claim runs, keep their leases and commit their outcomes.

pub(crate) mod backend;
pub(crate) mod committer;
pub(crate) mod fetcher;
pub(crate) mod heartbeat;
pub(crate) mod in_flight;
mod quarantine;
mod slots;
mod witness;
