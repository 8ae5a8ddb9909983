//! The audit log: its entries, the chain that seals them, and pruning.

pub(crate) mod chain;
mod daily_log;
mod entries;
mod reads;
mod retention;

pub use self::chain::{Head, Verdict};
pub use self::entries::{AuditEntry, AuditFilter, ShownEntry};
