//! Finds the instance that a path is in. A path of the caller's own is `data/…`, and any other is
//! `CONNECTOR/data/…`.

use crate::scope::Member;
use crate::{File, Take};

/// From the connector's folder, whether or not `given` starts with `data/` or `data/@instance/`.
pub fn own_path(member: &Member, given: &str) -> String {
    let (folder, given) = (member.source.folder(), tidy(given));
    let inside = |folder: &str| {
        if given == folder { Some("") } else { given.strip_prefix(folder)?.strip_prefix('/') }
    };
    let rest = inside(&folder).or_else(|| inside("data")).or_else(|| inside(".")).unwrap_or(&given);
    format!("{folder}/{rest}")
}

/// What the member's paths that `given` covers start with. `None` if it covers none.
pub fn prefix_in(member: &Member, given: &str) -> Option<String> {
    if member.name.is_empty() {
        return Some(own_path(member, given));
    }
    let (root, folder, given) = (member.root(), member.source.folder() + "/", tidy(given));
    if format!("{root}{folder}").starts_with(&given) {
        return Some(folder);
    }
    given.strip_prefix(&root).filter(|path| path.starts_with(&folder)).map(Into::into)
}

fn tidy(given: &str) -> String {
    given.trim_start_matches("./").trim_start_matches('/').replace('\0', "\u{fffd}")
}

/// The first files that `prefix` covers, with their paths as the caller writes them.
pub async fn files(members: &[Member], prefix: &str, most: usize) -> Result<Vec<File>, String> {
    let mut files = Vec::new();
    for member in members {
        let room = most.saturating_sub(files.len());
        if let Some(prefix) = prefix_in(member, prefix).filter(|_| room > 0) {
            for File { path, bytes } in member.source.files(&prefix, room as u32).await? {
                files.push(File { path: member.root() + &path, bytes });
            }
        }
    }
    Ok(files)
}

/// Hands a file to `take`. Gives its whole path, and whether there is such a file.
pub async fn content(
    members: &[Member],
    given: &str,
    take: &mut Take<'_>,
) -> Result<(String, bool), String> {
    let mut whole = tidy(given);
    // Others go first, since any path at all could be one of the caller's own.
    for member in members.iter().rev() {
        let Some(path) = prefix_in(member, given) else { continue };
        whole = member.root() + &path;
        if member.source.content(&path, take).await? {
            return Ok((whole, true));
        }
    }
    Ok((whole, false))
}
