//! The session's own connection, for its lease, its watches and its reads.

use std::sync::Arc;
use std::time::Duration;

use distributelock_core::driver::{Order, REQUEST_TIMEOUT, unavailable, within};
use distributelock_core::{ErrorKind, Result};
use etcd_client::{Client, Compare, GetOptions, GetResponse, KvClient, Txn, TxnOp, TxnOpResponse};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};

use crate::error::{is_exhausted, translate};
use crate::members::{Member, Members};

/// The server allows 128 operations in a transaction, counting the nested ones.
pub(crate) const PER_TXN: usize = 120;

pub(crate) struct Remote {
    pub(crate) members: Arc<Members>,
    pub(crate) keeper: Handle,
    current: Arc<Mutex<Option<Connection>>>,
}

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) endpoint: Arc<str>,
    pub(crate) client: Client,
    /// The Raft term when the member was chosen.
    pub(crate) first_term: u64,
    failed: watch::Sender<bool>,
}

impl Connection {
    /// Makes every user move to a new connection, and perhaps another member.
    pub(crate) fn abandon(&self) {
        self.failed.send_replace(true);
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        *self.failed.borrow()
    }

    pub(crate) async fn abandoned(&self) {
        let _ = self.failed.subscribe().wait_for(|failed| *failed).await;
    }

    /// Awaits a request to this member, and abandons the member if no answer comes.
    pub(crate) async fn answer<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = Result<T, etcd_client::Error>>,
    ) -> Result<T> {
        let outcome = tokio::select! {
            biased;
            outcome = within(limit, async { Ok(request.await) }) => outcome,
            () = self.abandoned() => Err(unavailable("the member has stopped answering")),
        };
        let error = match outcome {
            Ok(Ok(answer)) => return Ok(answer),
            // No other member would do better, and renewals over this one still work.
            Ok(Err(error)) if is_exhausted(&error) => return Err(translate(error)),
            Ok(Err(error)) => translate(error),
            Err(silence) => silence.at(&self.endpoint),
        };
        if error.kind() == ErrorKind::Unavailable {
            self.abandon();
        }
        Err(error)
    }

    /// Runs at most [`PER_TXN`] steps at one revision. Gives the response to each, and that revision.
    pub(crate) async fn transact(
        &self,
        mut kv: KvClient,
        steps: Vec<TxnOp>,
    ) -> Result<(Vec<TxnOpResponse>, Order)> {
        let count = steps.len();
        let response = self.answer(REQUEST_TIMEOUT, kv.txn(Txn::new().and_then(steps))).await?;
        let responses = response.op_responses();
        match response.header() {
            Some(header) if responses.len() == count => Ok((responses, header.revision())),
            _ => Err(unavailable("the server's reply does not match the request")),
        }
    }

    /// Runs `step` if `condition` holds.
    pub(crate) async fn provided(&self, condition: Compare, step: TxnOp) -> Result<()> {
        let txn = Txn::new().when([condition]).and_then([step]);
        self.answer(REQUEST_TIMEOUT, self.client.kv_client().txn(txn)).await.map(drop)
    }

    pub(crate) async fn read_prefix(&self, prefix: &str, limit: Duration) -> Result<GetResponse> {
        let mut kv = self.client.kv_client().max_decoding_message_size(usize::MAX);
        self.answer(limit, kv.get(prefix, Some(GetOptions::new().with_prefix()))).await
    }
}

impl Remote {
    pub(crate) fn new(members: Members) -> Self {
        Self { members: members.into(), keeper: Handle::current(), current: Arc::default() }
    }

    pub(crate) async fn connection(&self) -> Result<Connection> {
        let (members, current) = (self.members.clone(), self.current.clone());
        // On the keeper, so that neither the connection nor the lock depends on the caller.
        let task = self.keeper.spawn(within(REQUEST_TIMEOUT, async move {
            let mut current = current.lock().await;
            match &*current {
                Some(connection) if !connection.is_abandoned() => Ok(connection.clone()),
                _ => {
                    let Member { endpoint, client, term } = members.choose().await?;
                    let failed = watch::Sender::new(false);
                    Ok(current
                        .insert(Connection { endpoint, client, first_term: term, failed })
                        .clone())
                }
            }
        }));
        task.await.unwrap_or_else(|_| Err(unavailable("the session has ended")))
    }
}
