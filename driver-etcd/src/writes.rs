//! Puts and deletes, which go out in batches as a few transactions.

use std::collections::HashMap;
use std::sync::Arc;

use distributelock_core::driver::{Claim, Commit, Lines, Order, REQUEST_TIMEOUT, within};
use distributelock_core::{Mode, Result};
use etcd_client::{
    Compare, CompareOp, GetOptions, KvClient, PutOptions, Txn, TxnOp, TxnOpResponse,
};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::remote::{Connection, PER_TXN, Remote};
use crate::tenure::Tenure;

pub(crate) enum Write {
    Enqueue { claim: Claim, path: String },
    Delete(String),
}

pub(crate) enum Written {
    Holding(Order),
    Behind(Order),
    Nothing,
}

pub(crate) struct Writer {
    pub(crate) remote: Arc<Remote>,
    pub(crate) lines: Arc<Lines>,
    pub(crate) tenure: Arc<Tenure>,
    /// A client on this runtime, of the member that the session's own connection is to.
    pub(crate) local: Mutex<Option<(Connection, KvClient)>>,
}

/// A write, and its index in the batch.
type Step<'a> = (usize, &'a Write);

impl Commit for Writer {
    type Request = Write;
    type Reply = Written;

    const LIMIT: usize = 4 * PER_TXN;
    const IN_FLIGHT: usize = 1;

    async fn commit(&self, batch: &[Write]) -> Result<Vec<Result<Written>>> {
        let local = self.local.lock().take();
        let (member, kv) = match local {
            Some((member, kv)) if !member.is_abandoned() => (member, kv),
            _ => Box::pin(self.connect()).await?,
        };
        let txns = transactions(batch);
        let outcomes =
            join_all(txns.iter().map(|steps| self.transact(&member, kv.clone(), steps))).await;
        *self.local.lock() = Some((member, kv));
        let mut replies: Vec<_> = batch.iter().map(|_| Ok(Written::Nothing)).collect();
        for (steps, outcome) in txns.iter().zip(outcomes) {
            match outcome {
                Ok(written) => {
                    steps.iter().zip(written).for_each(|((at, _), it)| replies[*at] = Ok(it))
                }
                Err(error) => steps.iter().for_each(|(at, _)| replies[*at] = Err(error.clone())),
            }
        }
        Ok(replies)
    }
}

/// Splits a batch so that no transaction has a put and a delete, which the server refuses for one
/// key, nor two claims of one name unless both are shared: its puts all get the same revision.
fn transactions(batch: &[Write]) -> Vec<Vec<Step<'_>>> {
    let (mut modes, mut puts, mut deletes, mut txns) =
        (HashMap::new(), Vec::new(), Vec::new(), Vec::new());
    for step @ (_, write) in batch.iter().enumerate() {
        let Write::Enqueue { claim, .. } = write else {
            deletes.push(step);
            continue;
        };
        match (modes.get(&claim.key), claim.note.mode) {
            (None, mode) | (Some(Mode::Shared), mode @ Mode::Shared) => {
                modes.insert(&claim.key, mode);
                puts.push(step);
            }
            _ => txns.push(vec![step]),
        }
    }
    deletes.chunks(PER_TXN).chain(puts.chunks(PER_TXN)).map(<[_]>::to_vec).chain(txns).collect()
}

impl Writer {
    async fn connect(&self) -> Result<(Connection, KvClient)> {
        let member = self.remote.connection().await?;
        let client = within(REQUEST_TIMEOUT, self.remote.members.connect(&member.endpoint)).await?;
        Ok((member, client.kv_client().max_decoding_message_size(usize::MAX)))
    }

    async fn transact(
        &self,
        member: &Connection,
        mut kv: KvClient,
        steps: &[Step<'_>],
    ) -> Result<Vec<Written>> {
        // The server takes longer over a transaction.
        if let [(_, Write::Delete(path))] = steps {
            member.answer(REQUEST_TIMEOUT, kv.delete(path.as_str(), None)).await?;
            return Ok(vec![Written::Nothing]);
        }
        let operations = steps.iter().map(|(_, write)| self.operation(write)).collect();
        let (responses, revision) = member.transact(kv, operations).await?;
        Ok(responses.into_iter().map(|response| self.outcome(response, revision)).collect())
    }

    fn operation(&self, write: &Write) -> TxnOp {
        let (claim, path) = match write {
            Write::Enqueue { claim, path } => (claim, path),
            Write::Delete(path) => return TxnOp::delete(path.as_str(), None),
        };
        let layout = &self.remote.members.layout;
        let options = PutOptions::new().with_lease(self.tenure.lease().id);
        let put = TxnOp::put(path.as_str(), claim.note.to_string(), Some(options));
        // Looking at a queue makes the server read all of it, and the watch will tell anyway.
        if claim.waits && self.lines.len(&claim.key).is_some_and(|len| len > 0) {
            return put;
        }
        let queue = layout.queue(&claim.key);
        let is_free = Compare::create_revision(queue.as_str(), CompareOp::Equal, 0).with_prefix();
        let otherwise = match (claim.waits, claim.note.mode) {
            (true, _) => vec![put.clone()],
            (false, Mode::Exclusive) => vec![],
            (false, _) => {
                vec![put.clone(), TxnOp::get(queue, Some(GetOptions::new().with_prefix()))]
            }
        };
        TxnOp::txn(Txn::new().when([is_free]).and_then([put]).or_else(otherwise))
    }

    fn outcome(&self, response: TxnOpResponse, revision: Order) -> Written {
        match response {
            TxnOpResponse::Txn(txn) if txn.succeeded() => Written::Holding(revision),
            TxnOpResponse::Txn(txn) => txn
                .op_responses()
                .pop()
                .map_or(Written::Nothing, |last| self.outcome(last, revision)),
            TxnOpResponse::Get(queue) => {
                let records = self.remote.members.layout.records(queue.kvs());
                let holds =
                    records.iter().any(|record| record.holding && record.order == Some(revision));
                if holds { Written::Holding(revision) } else { Written::Behind(revision) }
            }
            TxnOpResponse::Put(_) => Written::Behind(revision),
            TxnOpResponse::Delete(_) => Written::Nothing,
        }
    }
}
