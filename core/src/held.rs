use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio::sync::RwLock;
use tokio::time::{Instant, timeout_at};

use crate::place::{Loss, Place};
use crate::reentry::{self, Entered};
use crate::{Error, ErrorKind, Key, Mode};

/// A view of a lock that is held: its token, and whether it still is.
///
/// It does not keep the lock. Clones are cheap and can go to other tasks.
#[derive(Clone)]
pub struct Held(Arc<Hold>);

struct Hold {
    /// One for each name, sorted by name, never empty.
    grants: Vec<Grant>,
    /// The end of `max_hold`.
    stop_at: Option<Instant>,
}

/// One task's hold on one name.
pub(crate) struct Grant {
    pub(crate) place: Arc<Place>,
    pub(crate) pass: u8,
    pub(crate) token: i64,
    pub(crate) mode: Mode,
    /// What the requests that re-enter this hold exclude each other with.
    pub(crate) gate: OnceLock<Arc<RwLock<()>>>,
    /// For a hold that re-entered another: its turn among its siblings, while that lasts.
    pub(crate) entered: Option<Weak<Entered>>,
}

impl Grant {
    pub(crate) fn new(place: Arc<Place>, pass: u8, token: i64, mode: Mode) -> Self {
        Self { place, pass, token, mode, gate: OnceLock::new(), entered: None }
    }

    pub(crate) fn error(&self, loss: Loss) -> Error {
        Error::new(ErrorKind::Lost, format!("lost, because {}", loss.reason()))
            .with_key(&self.place.claim.key)
            .with_backend(self.place.session.backend)
    }
}

impl Held {
    pub(crate) fn new(grants: Vec<Grant>, stop_at: Option<Instant>) -> Self {
        Self(Arc::new(Hold { grants, stop_at }))
    }

    pub(crate) fn grants(&self) -> &[Grant] {
        &self.0.grants
    }

    pub(crate) fn grant(&self, key: &Key) -> Option<&Grant> {
        let at = self.0.grants.binary_search_by(|grant| grant.place.claim.key.cmp(key));
        self.0.grants.get(at.ok()?)
    }

    /// The fencing token: for an exclusive lock, greater than every earlier one for its name.
    ///
    /// Send it with each write, and have the store refuse a token below one that it has seen. With
    /// several names this is the token of the first in sorted order; see [`tokens`](Self::tokens).
    pub fn token(&self) -> i64 {
        self.0.grants[0].token
    }

    /// Each name with its token, sorted by name.
    pub fn tokens(&self) -> impl ExactSizeIterator<Item = (&str, i64)> {
        self.0.grants.iter().map(|grant| (grant.place.claim.key.as_str(), grant.token))
    }

    /// Whether the lock is still held, by the clock and with no I/O. Once `false`, always `false`.
    pub fn is_held(&self) -> bool {
        self.loss().is_none()
    }

    /// Waits until the lock is lost or released; with several names, until any is.
    ///
    /// If the lease cannot be renewed, this returns before the backend can grant the lock again.
    ///
    /// # Cancel safety
    ///
    /// Safe: it only watches.
    pub async fn lost(&self) {
        self.until_lost().await;
    }

    /// Runs `work` as if inside [`run`](crate::Request::run), so that it re-enters this lock.
    ///
    /// This is how a spawned task, which inherits nothing, re-enters its parent's lock. It does not
    /// make the parent keep the lock any longer.
    ///
    /// # Cancel safety
    ///
    /// That of `work`.
    pub fn reenter<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        reentry::scope(self.clone(), work)
    }

    pub(crate) fn loss(&self) -> Option<Error> {
        self.0.grants.iter().find_map(|grant| self.check(grant).err().map(|loss| grant.error(loss)))
    }

    pub(crate) fn check(&self, grant: &Grant) -> Result<(), Loss> {
        grant.place.check(grant.pass)?;
        match self.0.stop_at {
            Some(stop_at) if stop_at <= Instant::now() => Err(Loss::MaxHold),
            _ => Ok(()),
        }
    }

    pub(crate) async fn until_lost(&self) -> Error {
        let grants = self.0.grants.iter();
        let each = grants
            .map(|grant| Box::pin(grant.place.lost(grant.pass).map(|loss| grant.error(loss))));
        let any = select_all(each).map(|(error, ..)| error);
        match self.0.stop_at {
            Some(stop_at) => {
                let loss = Box::pin(timeout_at(stop_at, any)).await;
                loss.unwrap_or_else(|_| self.0.grants[0].error(Loss::MaxHold))
            }
            None => any.await,
        }
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.tokens()).finish()
    }
}
