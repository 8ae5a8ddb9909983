//! What starts a run, and how runs wait, repeat and end.

mod approvals;
mod budgets;
mod bulk;
mod calls;
pub mod clocks;
mod cluster;
mod composition;
mod crowds;
mod effects;
mod enqueueing;
mod failures;
mod handoffs;
mod holds;
mod hooks;
mod incidents;
mod keys;
mod outages;
mod runs;
mod scheduling;
pub mod sql_enqueue;
mod suspects;
pub mod triggers;
mod watching;
mod webhooks;
