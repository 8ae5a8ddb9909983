//! `data:`: the stored data that an agent or a skill may read.

use std::fmt;

use crate::node::Node;
use crate::text;

/// Nothing, by default.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DataAccess {
    is_unlimited: bool,
    pub grants: Vec<DataGrant>,
}

/// `connector`, narrowed by `@instance`, by `/dataset`, or by both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DataGrant {
    pub connector: String,
    /// `None` is every instance, and the empty name the default one.
    pub instance: Option<String>,
    /// `None` is every dataset, and the files too.
    pub dataset: Option<String>,
}

impl DataAccess {
    /// The operator's.
    pub fn all() -> Self {
        Self { is_unlimited: true, grants: Vec::new() }
    }

    pub(crate) fn read(root: &Node) -> Self {
        let grants = root.list("data", |node| node.parse("invalid-name", DataGrant::parse));
        Self { is_unlimited: false, grants }
    }

    pub fn is_empty(&self) -> bool {
        !self.is_unlimited && self.grants.is_empty()
    }

    pub fn may_read(&self, connector: &str, instance: &str, dataset: &str) -> bool {
        self.allows(connector, instance, |granted| granted.is_none_or(|name| name == dataset))
    }

    /// Every dataset, and the files that were saved whole.
    pub fn may_read_all(&self, connector: &str, instance: &str) -> bool {
        self.allows(connector, instance, |granted| granted.is_none())
    }

    /// The instances in which it may read a dataset. `None` is all of them.
    pub fn instances(&self, connector: &str, dataset: &str) -> Option<Vec<String>> {
        if self.is_unlimited {
            return None;
        }
        let gives_it = |grant: &&DataGrant| {
            grant.connector == connector
                && grant.dataset.as_ref().is_none_or(|name| name == dataset)
        };
        self.grants.iter().filter(gives_it).map(|grant| grant.instance.clone()).collect()
    }

    fn allows(
        &self,
        connector: &str,
        instance: &str,
        is_enough: impl Fn(Option<&str>) -> bool,
    ) -> bool {
        let fits = |grant: &DataGrant| {
            grant.covers(connector, instance) && is_enough(grant.dataset.as_deref())
        };
        self.is_unlimited || self.grants.iter().any(fits)
    }
}

impl DataGrant {
    pub fn parse(written: &str) -> Result<Self, String> {
        let (connector, instance, dataset) = text::split_grant(written)?;
        Ok(Self {
            connector,
            instance,
            dataset: dataset.filter(|name| *name != "*").map(text::identifier).transpose()?,
        })
    }

    pub fn covers(&self, connector: &str, instance: &str) -> bool {
        self.connector == connector && self.instance.as_ref().is_none_or(|name| name == instance)
    }
}

impl fmt::Display for DataGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.connector)?;
        self.instance.iter().try_for_each(|name| write!(f, "@{name}"))?;
        self.dataset.iter().try_for_each(|name| write!(f, "/{name}"))
    }
}
