//! What the homes have published, and what the operator decided about it.

mod agents;
mod autonomy;
pub(crate) mod cache;
mod home_files;
mod home_requests;
mod homes;
mod instances;
mod publish;
mod removal;
mod targets;

pub use self::autonomy::effective_autonomy;
pub(crate) use self::autonomy::needs_approval;
pub use self::home_requests::{Answer, HomeRequest, Task};
pub use self::homes::HomeLocation;
pub use self::instances::{InstanceChange, InstanceSettings};
pub use self::publish::{ConnectorSummary, Home};
pub use self::removal::Remains;
pub use self::targets::{Lane, SkillSummary, Target};
