//! How each recipe takes its place, and gives it up.

use std::sync::Arc;

use distributelock_core::driver::{Batcher, Claim, Lines, Order};
use distributelock_core::{Error, ErrorKind, Mode, Result};
use zookeeper_client::{CreateMode, Error as ZkError};

use crate::error::translate;
use crate::node;
use crate::tree::{Tree, outcome};
use crate::writes::{Write, Writer, Written};

/// Java clients, Curator among them, cannot list many more children than this.
const MAX_QUEUE: usize = 16_000;

/// A claim's ephemeral node.
#[derive(Clone)]
pub(crate) struct Node {
    /// The end of its path, which no other node of the session has.
    pub(crate) name: Arc<str>,
    /// Its `czxid`. Sequence numbers start again in a new container; these never do.
    pub(crate) order: Order,
}

pub(crate) enum Entered {
    Holding(Node),
    Behind(Node),
    /// It has no node, since the name is taken in a way that leaves it nowhere to queue.
    Outside,
}

pub(crate) struct Recipes {
    pub(crate) tree: Arc<Tree>,
    pub(crate) lines: Lines,
    pub(crate) writer: Batcher<Writer>,
}

impl Recipes {
    pub(crate) async fn enter_sequential(&self, claim: &Claim) -> Result<Entered> {
        let mut contended = self.lines.len(&claim.key).is_some_and(|len| len > 0);
        loop {
            if !contended && let Some(node) = self.create(claim, Some(node::prefix(claim))).await? {
                return Ok(Entered::Holding(node));
            }
            if let Some(entered) = Box::pin(self.append(claim)).await? {
                return Ok(entered);
            }
            contended = false;
        }
    }

    pub(crate) async fn enter_plain(&self, claim: &Claim) -> Result<Entered> {
        loop {
            if let Some(node) = self.create(claim, None).await? {
                return Ok(Entered::Holding(node));
            }
            let path = self.tree.path(&claim.key);
            match self.tree.stat(&path).await? {
                Some(stat) if node::is_plain_lock(&stat) || stat.num_children > 0 => {
                    return Ok(Entered::Outside);
                }
                Some(_) => Box::pin(self.clear_container(&path)).await?,
                None => {}
            }
        }
    }

    /// Creates the lock's own node. `None` if it exists.
    async fn create(&self, claim: &Claim, prefix: Option<String>) -> Result<Option<Node>> {
        let write =
            Write::Create { path: self.tree.path(&claim.key), prefix, data: claim.record() };
        match self.writer.submit(write).await? {
            Written::Created { path, order } => {
                Ok(Some(Node { name: node::name(&path).into(), order }))
            }
            Written::Refused(ZkError::NodeExists) | Written::Done => Ok(None),
            Written::Refused(ZkError::NoNode) => {
                Box::pin(self.tree.prepare_root()).await.map(|()| None)
            }
            Written::Refused(error) => Err(translate(error)),
        }
    }

    /// Joins the queue in an existing container. `None` if that has gone.
    async fn append(&self, claim: &Claim) -> Result<Option<Entered>> {
        let container = self.tree.path(&claim.key);
        if self.lines.len(&claim.key).is_some_and(|len| len >= MAX_QUEUE) {
            let cause = format!("{MAX_QUEUE} requests are queued, which is the limit for one name");
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        if !claim.waits
            && claim.note.mode == Mode::Exclusive
            && self.tree.stat(&container).await?.is_some_and(|stat| stat.num_children > 0)
        {
            return Ok(Some(Entered::Outside));
        }
        let (client, prefix) = (self.tree.client()?, node::prefix(claim));
        let path = [&container, "/", &prefix].concat();
        let options = self.tree.options(CreateMode::EphemeralSequential);
        let (stat, sequence) =
            match outcome(client.create(&path, &claim.record(), &options)).await? {
                Ok(created) => created,
                Err(ZkError::NoNode) => return Ok(None),
                Err(ZkError::NoChildrenForEphemerals) => return Ok(Some(Entered::Outside)),
                Err(error) => return Err(translate(error)),
            };
        if !node::is_in_order(sequence.into_i64()) {
            let cause =
                "the name's sequence numbers have run out; they restart once its queue is empty";
            return Err(Error::new(ErrorKind::Unavailable, cause));
        }
        let node = Node { name: format!("{prefix}{sequence}").into(), order: stat.czxid };
        // A waiter learns where it stands from its watch, which one listing serves for all.
        let holding = !claim.waits && {
            let children = self.tree.children(&container).await?;
            node::queue(&children).admits(&(sequence.into_i64(), &*node.name))
        };
        Ok(Some(if holding { Entered::Holding(node) } else { Entered::Behind(node) }))
    }

    /// Removes an empty container, which would otherwise block `plain` until the server reaps it.
    /// The child proves that the node is not a `plain` lock, since those can have none.
    async fn clear_container(&self, path: &str) -> Result<()> {
        let (client, child) = (self.tree.client()?, format!("{path}/%probe"));
        let mut multi = client.new_multi_writer();
        multi
            .add_create(&child, &[], &self.tree.options(CreateMode::Ephemeral))
            .map_err(translate)?;
        multi.add_delete(&child, None).map_err(translate)?;
        multi.add_delete(path, None).map_err(translate)?;
        match outcome(multi.commit()).await? {
            Ok(_) | Err(ZkError::NoNode | ZkError::NotEmpty | ZkError::NoChildrenForEphemerals) => {
                Ok(())
            }
            Err(error) => Err(translate(error)),
        }
    }

    pub(crate) async fn leave_sequential(&self, claim: &Claim, child: &str) -> Result<()> {
        let container = self.tree.path(&claim.key);
        let path = [&container, "/", child].concat();
        let alone = self.lines.len(&claim.key).is_none_or(|len| len <= 1);
        if alone {
            let write = Write::DeleteChild { path: path.clone(), container: Some(container) };
            if let Written::Done = self.writer.submit(write).await? {
                return Ok(());
            }
        }
        self.delete(Write::DeleteChild { path, container: None }).await
    }

    pub(crate) async fn delete_own(&self, path: String, data: Vec<u8>) -> Result<()> {
        self.delete(Write::DeleteOwn { path, data }).await
    }

    async fn delete(&self, write: Write) -> Result<()> {
        match self.writer.submit(write).await? {
            Written::Refused(error) if error != ZkError::NoNode => Err(translate(error)),
            _ => Ok(()),
        }
    }

    /// Makes a create whose reply never came visible, if it happened.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        self.writer.submit(Write::Barrier).await?;
        self.tree.sync().await
    }

    pub(crate) async fn find_child(&self, claim: &Claim) -> Result<Option<String>> {
        let (container, prefix) = (self.tree.path(&claim.key), node::prefix(claim));
        let children = self.tree.children(&container).await?;
        Ok(children.into_iter().find(|child| child.starts_with(&prefix)))
    }
}
