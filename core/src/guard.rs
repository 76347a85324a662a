use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::Instant;

use crate::held::Grant;
use crate::lane::Seat;
use crate::place::{Loss, Place};
use crate::reentry::Entered;
use crate::{Held, Locker, Result, telemetry};

/// A lock that is held, and renewed in the background, until this is released or dropped.
///
/// It dereferences to [`Held`] for the token and the loss signal. Dropping it, from any thread and
/// with or without a runtime, sends the release without waiting for the answer.
///
/// A guard that re-entered the lock of a surrounding [`run`](crate::Request::run) holds it only
/// for as long as that does.
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard {
    held: Held,
    shares: Vec<Share>,
    since: Instant,
    /// Keeps the session alive. Last, so that the releases are announced before it waits for them.
    locker: Locker,
}

/// What a guard has to give back for one name. Dropping it does so.
pub(crate) enum Share {
    Own(Own),
    Reentered { _entered: Arc<Entered> },
}

/// A hold that this guard took from the backend.
pub(crate) struct Own(Option<(Arc<Place>, u8)>);

impl Share {
    pub(crate) fn own(grant: &Grant) -> Self {
        Self::Own(Own(Some((grant.place.clone(), grant.pass))))
    }

    pub(crate) fn is_own(&self) -> bool {
        matches!(self, Self::Own(_))
    }
}

impl Own {
    fn vacate(&mut self) -> (Option<Seat>, Option<Loss>) {
        self.0.take().map(|(place, pass)| place.vacate(pass)).unwrap_or_default()
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        self.vacate();
    }
}

impl Guard {
    pub(crate) fn new(locker: Locker, held: Held, shares: Vec<Share>, since: Instant) -> Self {
        Self { held, shares, since, locker }
    }

    pub(crate) fn locker(&self) -> &Locker {
        &self.locker
    }

    /// Releases the lock, and waits for the backend to say so.
    ///
    /// # Errors
    ///
    /// `Lost` if the lock had been lost before. `Unavailable` if the backend did not answer within
    /// a request timeout; the release is then retried in the background.
    ///
    /// # Cancel safety
    ///
    /// Safe: the release goes on in the background.
    pub async fn release(mut self) -> Result<()> {
        if let Some(loss) = self.held.loss() {
            return Err(loss);
        }
        let releases =
            self.held.grants().iter().zip(&mut self.shares).map(|(grant, share)| async move {
                let Share::Own(own) = share else { return Ok(()) };
                match own.vacate() {
                    (_, Some(loss)) => Err(grant.error(loss)),
                    (Some(seat), None) => seat.release().await.map_err(|error| {
                        error
                            .with_key(&grant.place.claim.key)
                            .with_backend(grant.place.session.backend)
                    }),
                    (None, None) => Ok(()),
                }
            });
        join_all(releases).await.into_iter().collect()
    }
}

impl Deref for Guard {
    type Target = Held;

    fn deref(&self) -> &Held {
        &self.held
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let key = &self.held.grants()[0].place.claim.key;
        telemetry::released(self.locker.backend(), key, self.since.elapsed());
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.held).finish()
    }
}
