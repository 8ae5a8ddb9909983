//! A reader's place in a feed.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

/// Opaque to readers, and safe in a URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChangeCursor {
    /// Nil if the feed did not exist yet.
    pub(super) epoch: Uuid,
    pub(super) position: i64,
    /// The last record given, while those that existed at `position` are being listed.
    pub(super) listed: Option<Listed>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Listed {
    pub collection: i32,
    pub revision: i64,
    pub key: Option<String>,
}

impl ChangeCursor {
    /// The position in the feed that the next changes come after.
    pub fn position(&self) -> i64 {
        self.position
    }

    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.splitn(6, '-').collect();
        let [epoch, position, rest @ ..] = &parts[..] else { return None };
        let listed = |collection: &str, revision: &str, key| {
            let (collection, revision) = (collection.parse().ok()?, revision.parse().ok()?);
            Some(Listed { collection, revision, key })
        };
        let listed = match rest {
            [] => None,
            [collection, revision] => Some(listed(collection, revision, None)?),
            [collection, revision, key] => {
                let key = String::from_utf8(hex::decode(key.strip_prefix('k')?).ok()?).ok();
                Some(listed(collection, revision, Some(key.filter(|key| !key.contains('\0'))?))?)
            }
            _ => return None,
        };
        Some(Self { epoch: epoch.parse().ok()?, position: position.parse().ok()?, listed })
    }
}

impl fmt::Display for ChangeCursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.epoch.simple(), self.position)?;
        let Some(Listed { collection, revision, key }) = &self.listed else { return Ok(()) };
        write!(f, "-{collection}-{revision}")?;
        key.iter().try_for_each(|key| write!(f, "-k{}", hex::encode(key)))
    }
}

impl FromStr for ChangeCursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            "that is not a cursor of a feed; give the `next` of an earlier page, or none".into()
        })
    }
}
