//! Puts and deletes, which go out in batches as a few transactions.

use std::collections::HashSet;
use std::sync::Arc;

use distributelock_core::driver::{Claim, Commit, Lines, Order, REQUEST_TIMEOUT, within};
use distributelock_core::{Mode, Result};
use etcd_client::{
    Compare, CompareOp, GetOptions, KvClient, PutOptions, Txn, TxnOp, TxnOpResponse,
};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::error::unavailable;
use crate::remote::{Connection, Remote};

/// The server allows 128 operations in a transaction, counting the nested ones.
const PER_TXN: usize = 120;

pub(crate) enum Write {
    Enqueue(Claim),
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
    pub(crate) lease: i64,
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

/// Splits a batch so that no transaction has two claims of one name, since its puts all get the
/// same revision, nor a put and a delete, which the server refuses for one key.
fn transactions(batch: &[Write]) -> Vec<Vec<Step<'_>>> {
    let (mut names, mut firsts, mut deletes, mut txns) =
        (HashSet::new(), Vec::new(), Vec::new(), Vec::new());
    for step @ (_, write) in batch.iter().enumerate() {
        match write {
            Write::Enqueue(claim) if names.insert(&claim.key) => firsts.push(step),
            Write::Enqueue(_) => txns.push(vec![step]),
            Write::Delete(_) => deletes.push(step),
        }
    }
    deletes.chunks(PER_TXN).chain(firsts.chunks(PER_TXN)).map(<[_]>::to_vec).chain(txns).collect()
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
        let operations: Vec<_> = steps.iter().map(|(_, write)| self.operation(write)).collect();
        let response =
            member.answer(REQUEST_TIMEOUT, kv.txn(Txn::new().and_then(operations))).await?;
        let responses = response.op_responses();
        let Some(header) = response.header().filter(|_| responses.len() == steps.len()) else {
            return Err(unavailable("the server's reply does not match the request"));
        };
        Ok(responses
            .into_iter()
            .map(|response| self.outcome(response, header.revision()))
            .collect())
    }

    fn operation(&self, write: &Write) -> TxnOp {
        let claim = match write {
            Write::Enqueue(claim) => claim,
            Write::Delete(path) => return TxnOp::delete(path.as_str(), None),
        };
        let layout = &self.remote.members.layout;
        let options = PutOptions::new().with_lease(self.lease);
        let put = TxnOp::put(layout.path(claim), claim.note.to_string(), Some(options));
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
