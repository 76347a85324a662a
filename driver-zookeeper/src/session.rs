//! The driver interface, in terms of the recipes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use distributelock_core::driver::{
    Batcher, Capacity, Claim, DistributedLock, Expiry, Health, Lines, Order, Placed, Record, Terms,
    async_trait,
};
use distributelock_core::{Key, Result};
use parking_lot::Mutex;
use tokio::time::timeout;
use zookeeper_client::Error as ZkError;

use crate::error::translate;
use crate::recipes::{Entered, Node, Recipes};
use crate::tree::Tree;
use crate::writes::Writer;
use crate::{Recipe, inspect};

/// Ending a session is one transaction that lists the paths of all its nodes, and an ensemble
/// cannot replicate or replay one much above 1 MiB.
const SESSION_BYTES: usize = 1_000_000;

/// A claim with no node looks again after this long, in case a queue has replaced a `plain` lock.
const OUTSIDE_POLL: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    recipe: Recipe,
    recipes: Recipes,
    /// Each answered claim's node, by serial number: `None` if it has none. A claim that is not
    /// here may have one.
    nodes: Mutex<BTreeMap<u64, Option<Node>>>,
}

impl Session {
    pub(crate) fn new(tree: Tree, recipe: Recipe) -> Self {
        let tree = Arc::new(tree);
        let recipes = Recipes {
            lines: Lines::new(tree.clone(), tree.lease),
            writer: Batcher::spawn(Writer(tree.clone())),
            tree,
        };
        Self { recipe, recipes, nodes: Mutex::default() }
    }

    fn node(&self, claim: &Claim) -> Option<Option<Node>> {
        self.nodes.lock().get(&claim.owner.serial).cloned()
    }

    async fn delete(&self, claim: &Claim, known: Option<Node>) -> Result<()> {
        if known.is_none() {
            Box::pin(self.recipes.catch_up()).await?;
        }
        let child = match (self.recipe, known) {
            (Recipe::Plain, _) => return self.recipes.leave_plain(claim).await,
            (Recipe::Sequential, Some(node)) => Some(node.path),
            (Recipe::Sequential, None) => Box::pin(self.recipes.find_child(claim)).await?,
        };
        match child {
            Some(path) => self.recipes.leave_sequential(claim, path).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl DistributedLock for Session {
    fn terms(&self) -> Terms {
        let tree = &self.recipes.tree;
        let advice = "set `zookeeper.recipe` to `sequential`, since `plain` has none";
        Terms {
            no_queue: (self.recipe == Recipe::Plain).then_some(advice),
            capacity: Some(Capacity { bytes: SESSION_BYTES, overhead: tree.root.len() + 64 }),
            ..Terms::new(tree.lease, Expiry::PerSession)
        }
    }

    async fn enqueue(&self, claim: &Claim) -> Result<Placed> {
        let entered = match self.recipe {
            Recipe::Sequential => self.recipes.enter_sequential(claim).await?,
            Recipe::Plain => self.recipes.enter_plain(claim).await?,
        };
        let (placed, node) = match entered {
            Entered::Holding(node) => (Placed::Granted(node.order), Some(node)),
            Entered::Behind(node) => (Placed::Queued, Some(node)),
            Entered::Outside if claim.waits => (Placed::Queued, None),
            Entered::Outside => return Ok(Placed::Busy),
        };
        self.nodes.lock().insert(claim.owner.serial, node);
        Ok(placed)
    }

    async fn wait(&self, claim: &Claim) -> Result<Option<Order>> {
        let lines = &self.recipes.lines;
        let Some(node) = self.node(claim).flatten() else {
            timeout(OUTSIDE_POLL, lines.vacated(&claim.key)).await.unwrap_or(Ok(()))?;
            return Ok(None);
        };
        lines.admitted(&claim.key, node.name().into()).await?;
        Ok(Some(node.order))
    }

    async fn release(&self, claim: &Claim, _linger: Duration) -> Result<()> {
        // Forgotten first, so that a retry catches up and searches, whatever happened.
        let answered = self.nodes.lock().remove(&claim.owner.serial);
        match answered {
            Some(None) => Ok(()),
            known => self.delete(claim, known.flatten()).await,
        }
    }

    async fn renew(&self, live: &[Claim]) -> Result<Vec<Health>> {
        let (tree, client) = (&self.recipes.tree, self.recipes.tree.client()?);
        // Only a write goes through the leader, and so proves that the session lives.
        let mut write = client.new_multi_writer();
        write.add_check_version(&tree.root, -1).map_err(translate)?;
        match write.commit().await.map_err(ZkError::from) {
            Ok(_) | Err(ZkError::NoNode) => {}
            Err(error) => return Err(translate(error)),
        }
        if live.is_empty() {
            return Ok(Vec::new());
        }
        let paths = client.list_ephemerals(&tree.root).await.map_err(translate)?;
        // If this session has taken a `plain` lock again, the node is the later claim's.
        let mut latest: HashMap<&str, Order> =
            paths.iter().map(|path| (path.as_str(), 0)).collect();
        let nodes = self.nodes.lock();
        for node in nodes.values().flatten() {
            if let Some(order) = latest.get_mut(&*node.path) {
                *order = node.order.max(*order);
            }
        }
        let health = |claim: &Claim| match nodes.get(&claim.owner.serial) {
            Some(Some(node)) if latest.get(&*node.path) != Some(&node.order) => Health::Gone,
            _ => Health::Alive,
        };
        Ok(live.iter().map(health).collect())
    }

    async fn inspect(&self, key: Option<&Key>) -> Result<Vec<Record>> {
        inspect::records(&self.recipes.tree, key).await
    }

    async fn evict(&self, record: &Record) -> Result<()> {
        inspect::evict(&self.recipes.tree, record).await
    }

    async fn close(&self) {
        self.recipes.lines.close();
        let Some(mut watcher) =
            self.recipes.tree.take_client().map(|client| client.state_watcher())
        else {
            return;
        };
        while !watcher.state().is_terminated() {
            watcher.changed().await;
        }
    }
}
