//! Local queueing: tasks of one `Locker` that want the same exclusive lock share one claim.
//!
//! The first task to come gets the name's seat and deals with the backend. The others wait here,
//! in order, and get the seat with whatever is still usable in it: a place in the backend's queue,
//! or a grant whose [turn](crate::ticket::Turn) is not over.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::ticket::Ticket;
use crate::{Key, Result};

/// The followers of each name whose seat is taken.
#[derive(Default)]
pub(crate) struct Lanes(Mutex<HashMap<Key, VecDeque<oneshot::Sender<Seat>>>>);

/// The right to deal with the backend for a name. Dropping it passes it on.
#[derive(Default)]
pub(crate) struct Seat {
    pub(crate) ticket: Option<Box<Ticket>>,
    /// `None` for a request that takes no part in local queueing.
    lane: Option<(Arc<Lanes>, Key)>,
}

impl Lanes {
    /// The seat, or if it is taken, where it will arrive.
    pub(crate) fn join(self: &Arc<Self>, key: &Key) -> Result<Seat, oneshot::Receiver<Seat>> {
        match self.0.lock().entry(key.clone()) {
            Entry::Vacant(lane) => {
                lane.insert(VecDeque::new());
                Ok(Seat { ticket: None, lane: Some((self.clone(), key.clone())) })
            }
            Entry::Occupied(mut lane) => {
                let followers = lane.get_mut();
                // Those who gave up are dropped in bulk, so that each costs a constant time.
                if followers.len() == followers.capacity() {
                    followers.retain(|follower| !follower.is_closed());
                    followers.reserve(followers.len());
                }
                let (follower, seat) = oneshot::channel();
                followers.push_back(follower);
                Err(seat)
            }
        }
    }

    /// Ends the wait of every follower.
    pub(crate) fn dismiss(&self) {
        self.0.lock().values_mut().for_each(VecDeque::clear);
    }

    /// The next follower. If there is none and `close` is set, the seat becomes free.
    fn next(&self, key: &Key, close: bool) -> Option<oneshot::Sender<Seat>> {
        let mut lanes = self.0.lock();
        let follower = lanes.get_mut(key)?.pop_front();
        if follower.is_none() && close {
            lanes.remove(key);
            if lanes.capacity() > 1024.max(8 * lanes.len()) {
                lanes.shrink_to_fit();
            }
        }
        follower
    }
}

impl Seat {
    /// Passes the lock to the next local task, or else releases it and waits for the answer.
    pub(crate) async fn release(mut self) -> Result<()> {
        self.pass_ticket();
        match self.ticket.take() {
            Some(ticket) => ticket.release().await,
            None => Ok(()),
        }
    }

    fn pass_ticket(&mut self) {
        if self.ticket.as_deref().is_some_and(Ticket::can_pass) {
            self.pass_on();
        }
    }

    /// Gives the seat, as it is, to the first follower who still wants it.
    fn pass_on(&mut self) {
        while let Some((lanes, key)) = &self.lane {
            let empty = self.ticket.is_none();
            let Some(follower) = lanes.next(key, empty) else {
                self.lane.take_if(|_| empty);
                return;
            };
            if let Err(unwanted) = follower.send(std::mem::take(self)) {
                *self = unwanted;
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.pass_ticket();
        // The release is announced first, so that the next task waits for it.
        self.ticket = None;
        self.pass_on();
    }
}
