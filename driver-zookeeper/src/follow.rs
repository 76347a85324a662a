//! Watching one name's queue.

use distributelock_core::driver::{Change, Follow, Line, async_trait};
use distributelock_core::{Key, Mode, Result};
use zookeeper_client::{AddWatchMode, EventType};

use crate::node;
use crate::tree::{Tree, answer};

/// The id of the lock's own node while that may be a `plain` lock. No child can have it.
const OWN_NODE: &str = "";

#[async_trait]
impl Follow for Tree {
    async fn follow(&self, key: &Key, line: &Line) -> Result<()> {
        let path = self.path(key);
        let (watcher, listing) = {
            let client = self.client()?;
            // Sent in this order, so that nothing falls between them.
            let watch = answer(client.watch(&path, AddWatchMode::PersistentRecursive));
            let list = answer(client.get_children(&path));
            tokio::try_join!(watch, list)?
        };
        let Some(mut watcher) = watcher else { return Ok(()) };
        match listing {
            Some((_, stat)) if node::is_plain_lock(&stat) => line.apply([own_node()]),
            Some((children, _)) => line.apply(children.iter().map(|child| joined(child))),
            None => line.apply([]),
        }
        loop {
            let event = watcher.changed().await;
            let child = event.path.strip_prefix(&path).unwrap_or_default().trim_start_matches('/');
            match event.event_type {
                // The server does not repeat what happened while the client was away.
                EventType::Session => return Ok(()),
                EventType::NodeCreated if child == OWN_NODE => line.apply([own_node()]),
                EventType::NodeCreated => {
                    line.apply([Change::Left(OWN_NODE.into()), joined(child)])
                }
                EventType::NodeDeleted => line.apply([Change::Left(child.into())]),
                _ => {}
            }
        }
    }
}

fn own_node() -> Change {
    Change::Joined { id: OWN_NODE.into(), rank: node::FOREIGN, mode: Mode::Exclusive }
}

fn joined(child: &str) -> Change {
    let (rank, mode) = node::parse(child);
    Change::Joined { id: child.into(), rank, mode }
}
