//! Parses JSON from outside within a limit on memory.
//!
//! A tree of small values takes up to a hundred times the size of its text, so a limit on the text
//! alone bounds nothing. A text's *weight* is an estimate of its tree, made before parsing it.

mod budget;
mod packed;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::runtime::{Handle, RuntimeFlavor};

pub use self::budget::{MemoryBudget, Share};
pub use self::packed::{ListPath, Packer};

/// For a reply, a program's output, a result, and what jq gives.
pub const MAX_WEIGHT: usize = 256 << 20;
/// For a request's body and a message of a protocol, of which several copies are made.
pub const MAX_MESSAGE_WEIGHT: usize = 128 << 20;

/// What a content type has in it if it means JSON Lines.
pub const LINES_TYPES: [&str; 3] = ["ndjson", "jsonl", "json-lines"];

/// A `Value`, its smallest allocation, and its part of a list's spare capacity.
pub const VALUE_WEIGHT: usize = 128;
const KEY_WEIGHT: usize = 80;
/// A list or an object starts with room for several values.
const CONTAINER_WEIGHT: usize = 320;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its many values, once parsed, pass the limit of {} MiB of memory", .0 >> 20)]
    TooHeavy(usize),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
}

/// About how many bytes of memory `json` takes once it is parsed.
pub fn weight(json: &[u8]) -> usize {
    let (mut weight, mut bytes) = (json.len(), json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b',' => weight += VALUE_WEIGHT,
            b':' => weight += KEY_WEIGHT,
            b'[' | b'{' => weight += CONTAINER_WEIGHT,
            _ => {}
        }
    }
    weight
}

/// Whether `json` weighs more than `limit`. A short text is not looked at.
pub fn is_heavier(json: &[u8], limit: usize) -> bool {
    json.len() > limit / (CONTAINER_WEIGHT + 1) && weight(json) > limit
}

pub fn from_slice<T: DeserializeOwned>(json: &[u8], limit: usize) -> Result<T, Error> {
    if is_heavier(json, limit) {
        // Text that is not JSON has no weight, and a caller may have another use for it.
        serde_json::from_slice::<IgnoredAny>(json)?;
        return Err(Error::TooHeavy(limit));
    }
    Ok(serde_json::from_slice(json)?)
}

/// Quicker than `Value::to_string`, which goes through a formatter.
pub fn to_string(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("Errand's own types have only string keys")
}

/// Whether `text` begins with an object or a list on a line of its own, and has another after it.
pub fn is_lines(text: &str) -> bool {
    let is_record = |line: &&str| {
        line.starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(line).is_ok()
    };
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.take(2).filter(is_record).count() == 2
}

/// Lets the async runtime move its other tasks off this thread meanwhile.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
