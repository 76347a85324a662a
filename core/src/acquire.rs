//! Taking one name: first the local lane, then the backend's queue.

use std::sync::Arc;

use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use crate::client::Client;
use crate::driver::Placed;
use crate::held::Grant;
use crate::lane::Seat;
use crate::ticket::{Ticket, Turn};
use crate::timing::{REQUEST_TIMEOUT, backoff, no_answer};
use crate::{Error, ErrorKind, Key, Mode, Result, telemetry};

/// What a request asks of each of its names.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub(crate) client: &'a Arc<Client>,
    pub(crate) mode: Mode,
    pub(crate) fair: bool,
    /// Whether it may share a claim with other tasks of this `Locker`.
    pub(crate) queues_locally: bool,
    /// `None` waits for ever.
    pub(crate) deadline: Option<Instant>,
}

enum Attempt {
    Granted,
    Busy,
    /// The claim is of no more use, and another has to be made.
    Again,
}

impl Wish<'_> {
    /// Takes `key`, or gives `None` if it is still busy at the deadline.
    ///
    /// Rarer paths are boxed here and below, because every waiter carries this future.
    pub(crate) async fn acquire(&self, key: &Key) -> Result<Option<Grant>> {
        match self.deadline {
            Some(deadline) => Box::pin(self.acquire_by(key, deadline)).await,
            None => self.wait_for(key, &mut None).await,
        }
    }

    async fn acquire_by(&self, key: &Key, deadline: Instant) -> Result<Option<Grant>> {
        let mut outage = None;
        if Instant::now() < deadline
            && let Ok(outcome) = timeout_at(deadline, self.wait_for(key, &mut outage)).await
        {
            return outcome;
        }
        // Only an answer from the backend tells contention from an outage.
        let attempts = self.contend(key, Seat::default(), false, &mut outage);
        match timeout_at(deadline + REQUEST_TIMEOUT, attempts).await {
            Ok(outcome) => outcome,
            Err(_) => {
                Err(outage.map_or_else(|| no_answer(REQUEST_TIMEOUT), Error::into_unavailable))
            }
        }
    }

    async fn wait_for(&self, key: &Key, outage: &mut Option<Error>) -> Result<Option<Grant>> {
        self.client.check_open()?;
        let seat = match self.queues_locally.then(|| self.client.lanes.join(key)) {
            None => Seat::default(),
            Some(Ok(seat)) => seat,
            Some(Err(arrival)) => {
                self.client.check_open()?;
                let span = telemetry::waiting(self.client.backend, key);
                // No seat arrives once the `Locker` is closed, which `contend` reports.
                arrival.instrument(span).await.unwrap_or_default()
            }
        };
        self.contend(key, seat, true, outage).await
    }

    /// Makes claims until one is granted or refused, keeping the latest failure in `outage`.
    async fn contend(
        &self,
        key: &Key,
        mut seat: Seat,
        waits: bool,
        outage: &mut Option<Error>,
    ) -> Result<Option<Grant>> {
        let mut pauses = None;
        loop {
            self.client.check_open()?;
            match self.attempt(key, &mut seat.ticket, waits).await {
                Ok(Attempt::Granted) => match self.occupy(std::mem::take(&mut seat))? {
                    Ok(grant) => return Ok(Some(grant)),
                    Err(unused) => seat = unused,
                },
                Ok(Attempt::Busy) => return Ok(None),
                Ok(Attempt::Again) => {}
                Err(error) if error.is_transient() => {
                    *outage = Some(error);
                    seat.ticket = None;
                    let pauses = pauses.get_or_insert_with(|| Box::new(backoff()));
                    Box::pin(sleep(pauses.next().unwrap_or_default())).await;
                }
                Err(error) => return Err(error),
            }
            seat.ticket = None;
        }
    }

    /// Takes the claim in `slot`, or a new one, as far as it goes.
    async fn attempt(
        &self,
        key: &Key,
        slot: &mut Option<Box<Ticket>>,
        waits: bool,
    ) -> Result<Attempt> {
        if slot.is_none() {
            *slot = Box::pin(self.enqueue(key, waits)).await?;
        }
        match slot {
            Some(ticket) => Box::pin(self.await_grant(ticket)).await,
            None => Ok(Attempt::Busy),
        }
    }

    /// Sends a new claim. `None` if it does not wait and was not granted.
    async fn enqueue(&self, key: &Key, waits: bool) -> Result<Option<Box<Ticket>>> {
        let _in_order = self.turn_to_send(key, waits).await;
        let mut ticket = Box::new(self.new_ticket(key, waits).await?);
        match ticket.enqueue().await? {
            Placed::Granted(order) => ticket.turn = Some(Turn::new(order)),
            Placed::Queued if waits => {}
            // Awaited, or the refused claim could be in a rival's way after this call has returned.
            Placed::Queued => return ticket.release().await.map(|()| None),
            Placed::Busy => return Ok(None),
        }
        Ok(Some(ticket))
    }

    async fn await_grant(&self, ticket: &mut Ticket) -> Result<Attempt> {
        let place = &ticket.place;
        if ticket.turn.is_none() {
            self.client.check_open()?;
            let span = || telemetry::waiting(self.client.backend, &place.claim.key);
            let order = tokio::select! {
                biased;
                () = place.gone() => None,
                order = place.session.driver.wait(&place.claim).instrument(span()) => order?,
            };
            ticket.turn = order.map(Turn::new);
        }
        let granted = ticket.turn.is_some() && place.confirmed().await;
        Ok(if granted { Attempt::Granted } else { Attempt::Again })
    }

    /// A backend may reorder requests that are in flight together, so fair ones never are.
    async fn turn_to_send(&self, key: &Key, waits: bool) -> Option<Seat> {
        match (self.fair && waits).then(|| self.client.fair_lanes.join(key))? {
            Ok(seat) => Some(seat),
            Err(arrival) => arrival.await.ok(),
        }
    }

    async fn new_ticket(&self, key: &Key, waits: bool) -> Result<Ticket> {
        self.client.departures.settled(key).await;
        let ticket = self.client.ticket(key, self.mode, waits).await?;
        let needs_queue = match self.mode {
            Mode::Shared => "`shared`",
            Mode::Permits(_) => "`permits`",
            Mode::Exclusive if self.fair => "`fair`",
            Mode::Exclusive => return Ok(ticket),
        };
        match ticket.place.session.terms.no_queue {
            Some(advice) => {
                let cause = format!("{needs_queue} needs a queue: {advice}");
                Err(Error::new(ErrorKind::Unsupported, cause))
            }
            None => Ok(ticket),
        }
    }

    /// Turns a granted seat into this task's hold, or gives it back if it has just been lost.
    fn occupy(&self, mut seat: Seat) -> Result<Result<Grant, Seat>> {
        let Some(Ticket { place, turn: Some(turn), .. }) = seat.ticket.as_deref_mut() else {
            return Ok(Err(seat));
        };
        let Ok(pass) = u8::try_from(turn.passes) else {
            return Ok(Err(seat));
        };
        turn.passes += 1;
        let token = self.client.options.token(turn.order, pass)?;
        let grant = Grant::new(place.clone(), pass, token, self.mode);
        Ok(grant.place.occupy(seat, pass).map_or(Ok(grant), Err))
    }
}
