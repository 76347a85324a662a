//! How one session wakes another: it appends a queue's id to the other's bell file.
//!
//! A waiter watches only its own bell, so a hand-over wakes two sessions however many wait.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::folder::{self, Folder, Kind};
use crate::id::Id;

/// A bell file is emptied when it passes this size.
const MAX_BYTES: u64 = 64 * 1024;

/// Called on another thread when the bell has rung.
pub(crate) type OnRing = Arc<dyn Fn() + Send + Sync>;

/// Tells `session` to look at `queue`. A ring that is lost only delays it until its next review.
pub(crate) fn ring(folder: &Folder, session: Id, queue: Id) {
    let path = folder.path(Kind::Bell, session);
    if let Ok(mut bell) = folder::options().append(true).open(path) {
        let _ = bell.write_all(queue.to_string().as_bytes());
    }
}

/// This session's own bell.
pub(crate) struct Bell {
    file: File,
    heard: u64,
    watcher: Option<RecommendedWatcher>,
}

impl Bell {
    pub(crate) fn hang(folder: &Folder, session: Id, on_ring: OnRing) -> io::Result<Self> {
        let path = folder.path(Kind::Bell, session);
        let file = folder.create_file(&path)?;
        let config = Config::default().with_event_kinds(EventKindMask::MODIFY_DATA);
        let watcher = RecommendedWatcher::new(move |_| on_ring(), config)
            .and_then(|mut watcher| {
                watcher.watch(&path, RecursiveMode::NonRecursive)?;
                Ok(watcher)
            })
            .inspect_err(|error| tracing::debug!(%error, "cannot watch for hand-overs; polling"))
            .ok();
        let heard = 0;
        Ok(Self { file, heard, watcher })
    }

    /// False past the system's limit on watchers, which Linux sets at 128 a user by default.
    pub(crate) fn is_watched(&self) -> bool {
        self.watcher.is_some()
    }

    /// The queues rung for since the last call, or `None` if some may have been missed.
    pub(crate) fn rings(&mut self) -> Option<Vec<Id>> {
        let rings = self.read().filter(|_| self.heard <= MAX_BYTES);
        if rings.is_none() && self.file.set_len(0).is_ok() {
            self.heard = 0;
        }
        rings
    }

    fn read(&mut self) -> Option<Vec<Id>> {
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(self.heard)).ok()?;
        self.heard += self.file.read_to_end(&mut bytes).ok()? as u64;
        let ids = bytes.chunks(Id::DIGITS);
        ids.map(|id| Id::parse(str::from_utf8(id).ok()?)).collect()
    }
}
