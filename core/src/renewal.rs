//! The loop that keeps a session and its places alive, on the keeper.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use crate::client::Client;
use crate::credit::Credit;
use crate::driver::{Expiry, Health};
use crate::place::Loss;
use crate::session::Session;
use crate::timing::within;
use crate::{Error, ErrorKind, Result, telemetry};

pub(crate) async fn keep_alive(client: Arc<Client>, session: Arc<Session>) {
    let lease = session.lease();
    let mut sent = session.refreshed();
    let mut credit = Credit::new(lease, session.terms.lag, sent);
    let mut failing = false;
    loop {
        let pause = if failing { lease.retry_every() } else { credit.renew_every() };
        let _ = timeout(pause.saturating_sub(sent.elapsed()), session.nudge.notified()).await;
        if client.can_spare(&session) && session.end_if_idle() {
            break;
        }
        sent = Instant::now();
        let outcome = renew(&session, sent, &mut credit).await;
        match &outcome {
            Ok(()) if failing => telemetry::reconnected(session.backend),
            Ok(()) => {}
            Err(error) if is_dead(&session, error) => {
                telemetry::session_lost(session.backend, error);
                session.end();
                session.places().iter().for_each(|place| place.lose(Loss::SessionEnded));
                break;
            }
            Err(error) => telemetry::renewal_failed(session.backend, error, !failing),
        }
        failing = outcome.is_err();
    }
    client.retire(&session).await;
}

async fn renew(session: &Session, sent: Instant, credit: &mut Credit) -> Result<()> {
    let mut places = session.places();
    places.retain(|place| place.review());
    let claims: Vec<_> = places.iter().map(|place| place.claim.clone()).collect();
    // A panic in a client library must cost its session, not the loop that would replace it.
    let panicked = |_| Err(Error::new(ErrorKind::Lost, "the backend's client panicked"));
    let renewal = AssertUnwindSafe(session.driver.renew(&claims)).catch_unwind();
    let healths = within(
        session.lease().trusted_for(),
        renewal.map(|outcome| outcome.unwrap_or_else(panicked)),
    )
    .await?;
    let refreshed = credit.of(sent);
    session.refresh(refreshed);
    for (place, health) in places.iter().zip(&healths) {
        match health {
            Health::Alive => place.refresh(refreshed),
            Health::Gone => place.lose(Loss::Removed),
            Health::Unknown => {}
        }
    }
    if healths.contains(&Health::Unknown) {
        return Err(Error::new(ErrorKind::Unavailable, "some locks were not confirmed"));
    }
    Ok(())
}

/// After a whole lease of silence every holder has been told and has had its time to stop. The
/// server may keep the session for longer, so it is closed rather than trusted to expire.
fn is_dead(session: &Session, error: &Error) -> bool {
    let silent = session.refreshed().elapsed() >= session.terms.lease;
    error.kind() == ErrorKind::Lost || (session.terms.expiry == Expiry::PerSession && silent)
}
