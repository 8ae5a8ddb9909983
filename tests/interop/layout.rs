//! The two ways in which a page of the docs is followed: as on a laptop, and as in a cluster.

use crate::harness::*;

pub(super) enum Layout {
    OneProcess,
    /// The page's commands run in the scheduler's home, as under Compose.
    SeparateHomes,
}

pub(super) struct Roles {
    pub server: Daemon,
    _others: Vec<Daemon>,
    _homes: Vec<Errand>,
}

impl Layout {
    /// Starts what stands for the page's `errand serve`.
    pub fn serve(self, errand: &Errand) -> Roles {
        match self {
            Self::OneProcess => {
                Roles { server: errand.start("serve"), _others: vec![], _homes: vec![] }
            }
            Self::SeparateHomes => {
                let (front, back) = (errand.elsewhere(), errand.elsewhere());
                let others = vec![errand.start("scheduler"), back.start("worker")];
                Roles { server: front.start("server"), _others: others, _homes: vec![front, back] }
            }
        }
    }
}
