//! How a waiter hears that the lock has been handed to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use distributelock_core::driver::{REQUEST_TIMEOUT, unavailable, within};
use distributelock_core::{ErrorKind, Result};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::error::translate;
use crate::script::Standing;
use crate::servers::{Node, Servers};

/// The poll of the next in line, for holders that publish nothing: dead ones, and other libraries.
const SAFETY_POLL: Duration = Duration::from_millis(500);
/// The poll of the next in line while there is no subscription.
const DEAF_POLL: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(crate) struct Wakes {
    /// By their claims' serial numbers.
    mailboxes: Mutex<BTreeMap<u64, Arc<Mailbox>>>,
    /// One for each runtime that has waited: a message that had to cross from another thread would
    /// take as long again.
    listeners: Mutex<Vec<(runtime::Id, Arc<Listener>, AbortHandle)>>,
}

/// A subscription to the client's channel.
#[derive(Default)]
pub(crate) struct Listener {
    subscribed: AtomicBool,
}

impl Listener {
    /// Longer further back, so that a name's polls grow only with the logarithm of its queue.
    pub(crate) fn poll_after(&self, ahead: u32) -> Duration {
        let turns = ahead.saturating_add(1);
        if self.subscribed.load(Ordering::Relaxed) {
            SAFETY_POLL.saturating_mul(turns)
        } else {
            DEAF_POLL.saturating_mul(turns).min(SAFETY_POLL)
        }
    }
}

pub(crate) struct Mailbox {
    standing: Mutex<Standing>,
    pub(crate) news: Notify,
}

impl Mailbox {
    pub(crate) fn standing(&self) -> Standing {
        *self.standing.lock()
    }

    /// Notes a standing, unless a grant has overtaken it, and says whether it calls for action.
    pub(crate) fn update(&self, standing: Standing) -> bool {
        let mut known = self.standing.lock();
        let fresh = *known != standing && !matches!(*known, Standing::Holding(_));
        if fresh {
            *known = standing;
        }
        fresh && !matches!(standing, Standing::Waiting { ahead: 1.. })
    }
}

impl Wakes {
    /// Opened before the claim is sent, since the hand-over can arrive before the reply.
    pub(crate) fn mailbox(&self, serial: u64) -> Arc<Mailbox> {
        let empty =
            || Mailbox { standing: Standing::Waiting { ahead: 0 }.into(), news: Notify::new() };
        self.mailboxes.lock().entry(serial).or_insert_with(|| empty().into()).clone()
    }

    pub(crate) fn remove(&self, serial: u64) {
        self.mailboxes.lock().remove(&serial);
    }

    pub(crate) fn deliver(&self, serial: u64, standing: Standing) {
        let mailboxes = self.mailboxes.lock();
        if let Some(mailbox) = mailboxes.get(&serial).filter(|mailbox| mailbox.update(standing)) {
            mailbox.news.notify_one();
        }
    }

    /// The current runtime's listener, which starts on first use.
    pub(crate) fn listener(self: &Arc<Self>, servers: &Arc<Servers>, client: u64) -> Arc<Listener> {
        let (here, mut listeners) = (Handle::current().id(), self.listeners.lock());
        listeners.retain(|(.., task)| !task.is_finished());
        if let Some((_, listener, _)) = listeners.iter().find(|(runtime, ..)| *runtime == here) {
            return listener.clone();
        }
        let listener = Arc::new(Listener::default());
        let (wakes, servers, own) = (self.clone(), servers.clone(), listener.clone());
        let task = tokio::spawn(async move { wakes.listen(&own, &servers, client).await });
        listeners.push((here, listener.clone(), task.abort_handle()));
        listener
    }

    pub(crate) fn stop_listening(&self) {
        self.listeners.lock().drain(..).for_each(|(.., task)| task.abort());
    }

    /// Keeps a subscription up. On a cluster any node will do.
    async fn listen(&self, listener: &Listener, servers: &Servers, client: u64) {
        let channel = format!("{}{client:016x}", servers.layout.channels());
        for round in 0_usize.. {
            let nodes = servers.nodes();
            let node = nodes.get(round % nodes.len().max(1)).unwrap_or(&None);
            let outcome = self.subscribe(listener, servers, node, &channel).await;
            tracing::debug!(?outcome, "no subscription to hand-overs; polling");
            self.set_subscribed(listener, false);
            let denied = outcome.is_err_and(|error| error.kind() == ErrorKind::Denied);
            sleep(Duration::from_millis(if denied { 30_000 } else { 100 })).await;
        }
    }

    async fn subscribe(
        &self,
        listener: &Listener,
        servers: &Servers,
        node: &Node,
        channel: &str,
    ) -> Result<()> {
        let subscription = within(REQUEST_TIMEOUT, async {
            let server = servers.locate(node).await?;
            let mut subscription = server.get_async_pubsub().await.map_err(translate)?;
            subscription.subscribe(channel).await.map_err(translate)?;
            Ok(subscription)
        });
        let (mut requests, mut messages) = subscription.await?.split();
        self.set_subscribed(listener, true);
        let receive = async {
            while let Some(message) = messages.next().await {
                if let Some((serial, order)) = parse(message.get_payload_bytes()) {
                    self.deliver(serial, Standing::from(order));
                }
            }
            Err(unavailable("the connection was closed"))
        };
        let watch_for_silence = async {
            loop {
                sleep(REQUEST_TIMEOUT).await;
                within(REQUEST_TIMEOUT, async { requests.ping::<()>().await.map_err(translate) })
                    .await?;
            }
        };
        tokio::select! {
            outcome = receive => outcome,
            outcome = watch_for_silence => outcome,
        }
    }

    /// What was published in a gap is gone, so on each change every waiter looks for itself.
    fn set_subscribed(&self, listener: &Listener, subscribed: bool) {
        if listener.subscribed.swap(subscribed, Ordering::Relaxed) != subscribed {
            self.mailboxes.lock().values().for_each(|mailbox| mailbox.news.notify_one());
        }
    }
}

fn parse(message: &[u8]) -> Option<(u64, i64)> {
    let (serial, order) = str::from_utf8(message).ok()?.split_once(' ')?;
    Some((u64::from_str_radix(serial, 16).ok()?, order.parse().ok()?))
}
