//! Brings one file up to date, and never destroys what someone else put there.

use std::fs::{self, File, OpenOptions};
use std::path::Path;

use errand_store::{MirrorFile, Store};
use serde::{Deserialize, Serialize};

use super::content;
use super::disk::{self, Checksum, Tally};
use super::pacing::Pacing;

/// What the mirror last wrote, kept in the database.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Note {
    generation: i64,
    position: i64,
    checksum: Checksum,
    /// In nanoseconds. While this and the length are unchanged, the file is trusted unread.
    modified: i64,
    /// Saved before the file is touched, so that a crash is not mistaken for a person's edit.
    intent: Option<Intent>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Intent {
    Append,
    Replace(Checksum),
}

impl Note {
    fn of(file: &MirrorFile) -> Option<Self> {
        serde_json::from_str(file.mirrored.as_deref()?).ok()
    }

    fn has_stamp_of(&self, path: &Path) -> bool {
        disk::stamp(path) == Some((self.checksum.length, self.modified))
    }
}

/// Whether what is at `path` is just what the mirror last wrote there.
pub(super) fn is_untouched(path: &Path, file: &MirrorFile) -> bool {
    Note::of(file).is_some_and(|note| {
        note.has_stamp_of(path)
            || disk::stamp(path).is_some_and(|(length, _)| length == note.checksum.length)
                && Checksum::of(path, u64::MAX).is_ok_and(|found| found == note.checksum)
    })
}

/// Says whether it wrote anything.
pub(super) async fn sync(
    store: &Store,
    folder: &Path,
    file: &mut MirrorFile,
    rebuild: bool,
    pacing: &mut Pacing,
) -> anyhow::Result<bool> {
    let path = folder.join(&file.path);
    let note = Note::of(file);
    let is_intact = note.as_ref().is_some_and(|note| note.has_stamp_of(&path));
    match note {
        Some(note)
            if is_intact
                && !rebuild
                && note.generation == file.generation
                && note.position == file.last_position =>
        {
            if file.is_stale {
                save(store, file, &note).await?;
            }
            return Ok(false);
        }
        Some(note)
            if is_intact && !rebuild && note.generation == file.generation && file.can_append() =>
        {
            append(store, &path, file, note).await?
        }
        // It stays stale, so a later pass comes back to it.
        _ if is_intact && !rebuild && pacing.holds_back(file.id) => return Ok(false),
        note => {
            disk::make_way(folder, &file.path)?;
            rewrite(store, &path, file, note.unwrap_or_default(), is_intact && !rebuild).await?;
            // A file's first writing does not count, so that its first update is prompt.
            if is_intact {
                pacing.note_rewrite(file.id, disk::stamp(&path).map_or(0, |(length, _)| length));
            }
        }
    }
    Ok(true)
}

async fn append(
    store: &Store,
    path: &Path,
    file: &mut MirrorFile,
    note: Note,
) -> anyhow::Result<()> {
    save(store, file, &Note { intent: Some(Intent::Append), ..note.clone() }).await?;
    let mut out = Tally::new(OpenOptions::new().append(true).open(path)?, note.checksum);
    let written =
        content::write(store, file, note.position, &mut out).await.and_then(|()| Ok(out.finish()?));
    // A full disk must not leave half a line behind.
    let checksum = written.inspect_err(|_| out.cut_back_to(note.checksum.length, note.modified))?;
    record(store, path, file, checksum).await
}

async fn rewrite(
    store: &Store,
    path: &Path,
    file: &mut MirrorFile,
    mut note: Note,
    is_intact: bool,
) -> anyhow::Result<()> {
    let draft = disk::draft_path(path);
    fs::remove_file(&draft).ok();
    let mut out = Tally::new(File::create_new(&draft)?, Checksum::default());
    let written = content::write(store, file, 0, &mut out).await.and_then(|()| Ok(out.finish()?));
    let checksum = written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
    // Its entries have been pruned or purged. If a person has edited the file, it is kept.
    if checksum.length == 0 && (file.is_log() || file.is_feed()) {
        fs::remove_file(&draft)?;
        if is_untouched(path, file) {
            fs::remove_file(path)?;
        }
        return Ok(store.forget_file(file).await?);
    }
    if !is_intact && path.symlink_metadata().is_ok() {
        match checksum_if_ours(path, &draft, file, &note)? {
            // The old intent, which proved the file ours, is about to go, so the note takes over.
            Some(checksum) => note = Note { generation: -1, checksum, ..note },
            None => disk::set_aside(path)?,
        }
    }
    save(store, file, &Note { intent: Some(Intent::Replace(checksum)), ..note }).await?;
    fs::rename(&draft, path)?;
    record(store, path, file, checksum).await
}

/// The checksum of the file at `path`, if replacing it with `draft` loses no person's edit.
fn checksum_if_ours(
    path: &Path,
    draft: &Path,
    file: &MirrorFile,
    note: &Note,
) -> std::io::Result<Option<Checksum>> {
    let Some((length, _)) = disk::stamp(path) else { return Ok(None) };
    let found = Checksum::of(path, length)?;
    let is_ours = match note.intent {
        _ if found == note.checksum || found == Checksum::of(draft, u64::MAX)? => true,
        Some(Intent::Replace(intended)) => found == intended,
        // An append was cut short. If records have changed since, its tail cannot be compared.
        Some(Intent::Append) if note.generation != file.generation => {
            Checksum::of(path, note.checksum.length)? == note.checksum
        }
        Some(Intent::Append) => found == Checksum::of(draft, length)?,
        None => false,
    };
    Ok(is_ours.then_some(found))
}

async fn record(
    store: &Store,
    path: &Path,
    file: &mut MirrorFile,
    checksum: Checksum,
) -> anyhow::Result<()> {
    let modified = disk::stamp(path).map_or(0, |(_, modified)| modified);
    let (generation, position) = (file.generation, file.last_position);
    save(store, file, &Note { generation, position, checksum, modified, intent: None }).await
}

async fn save(store: &Store, file: &mut MirrorFile, note: &Note) -> anyhow::Result<()> {
    let is_done = note.intent.is_none();
    Ok(store.note_mirrored(file, serde_json::to_string(note)?, is_done).await?)
}
