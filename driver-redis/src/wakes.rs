//! How a waiter hears that the lock has been handed to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use distributelock_core::driver::{REQUEST_TIMEOUT, within};
use distributelock_core::{ErrorKind, Result};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::error::{translate, unavailable};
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
    subscribed: AtomicBool,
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

    /// Longer further back, so that a name's polls grow only with the logarithm of its queue.
    pub(crate) fn poll_after(&self, ahead: u32) -> Duration {
        let turns = ahead.saturating_add(1);
        if self.subscribed.load(Ordering::Relaxed) {
            SAFETY_POLL.saturating_mul(turns)
        } else {
            DEAF_POLL.saturating_mul(turns).min(SAFETY_POLL)
        }
    }

    /// Keeps the client's one subscription up. On a cluster any node will do.
    pub(crate) async fn listen(&self, servers: &Servers, client: u64) {
        let channel = format!("{}{client:016x}", servers.layout.channels());
        for round in 0_usize.. {
            let nodes = servers.nodes();
            let node = nodes.get(round % nodes.len().max(1)).unwrap_or(&None);
            let outcome = self.subscribe(servers, node, &channel).await;
            tracing::debug!(?outcome, "no subscription to hand-overs; polling");
            self.set_subscribed(false);
            let denied = outcome.is_err_and(|error| error.kind() == ErrorKind::Denied);
            sleep(Duration::from_millis(if denied { 30_000 } else { 100 })).await;
        }
    }

    async fn subscribe(&self, servers: &Servers, node: &Node, channel: &str) -> Result<()> {
        let subscription = within(REQUEST_TIMEOUT, async {
            let server = servers.locate(node).await?;
            let mut subscription = server.get_async_pubsub().await.map_err(translate)?;
            subscription.subscribe(channel).await.map_err(translate)?;
            Ok(subscription)
        });
        let (mut requests, mut messages) = subscription.await?.split();
        self.set_subscribed(true);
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
    fn set_subscribed(&self, subscribed: bool) {
        if self.subscribed.swap(subscribed, Ordering::Relaxed) != subscribed {
            self.mailboxes.lock().values().for_each(|mailbox| mailbox.news.notify_one());
        }
    }
}

fn parse(message: &[u8]) -> Option<(u64, i64)> {
    let (serial, order) = str::from_utf8(message).ok()?.split_once(' ')?;
    Some((u64::from_str_radix(serial, 16).ok()?, order.parse().ok()?))
}
