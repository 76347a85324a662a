//! How far an acknowledged renewal may be trusted.
//!
//! Usually it restarts the lease from when it was sent. Where the server that ends sessions hears
//! of it only [later](crate::driver::Terms::lag), it may never do so: the session can run out, or
//! the messenger die, in between. What is certain then is a renewal from before that lag.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::timing::Lease;

pub(crate) struct Credit {
    lease: Lease,
    lag: Option<Duration>,
    /// When the latest renewal that has certainly been heard was sent.
    heard: Instant,
    /// When each later one was sent, and when it was acknowledged.
    unheard: VecDeque<(Instant, Instant)>,
}

impl Credit {
    pub(crate) fn new(lease: Lease, lag: Option<Duration>, opened: Instant) -> Self {
        Self { lease, lag, heard: opened, unheard: VecDeque::new() }
    }

    /// The moment that a renewal which has just been acknowledged counts from. While renewals
    /// follow each other on time, that is when it was `sent`.
    pub(crate) fn of(&mut self, sent: Instant) -> Instant {
        let Some(lag) = self.lag else { return sent };
        while let Some((earlier, _)) = self.unheard.pop_front_if(|(_, acked)| *acked + lag <= sent)
        {
            self.heard = earlier;
        }
        self.unheard.push_back((sent, Instant::now()));
        sent.min(self.heard + lag + self.lease.renew_every())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    /// What each renewal counts from, given the pause before it. The lease is 80 s and the lag 20 s.
    async fn credits(pauses: &[u64]) -> Vec<u64> {
        let (seconds, opened) = (Duration::from_secs, Instant::now());
        let mut credit = Credit::new(Lease(seconds(80)), Some(seconds(20)), opened);
        let mut credits = Vec::new();
        for &pause in pauses {
            advance(seconds(pause - 1)).await;
            let sent = Instant::now();
            advance(seconds(1)).await;
            credits.push((credit.of(sent) - opened).as_secs());
        }
        credits
    }

    #[tokio::test(start_paused = true)]
    async fn punctual_renewals_count_in_full() {
        assert_eq!(credits(&[11, 10, 10, 10, 10]).await, [10, 20, 30, 40, 50]);
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_gap_none_counts_in_full_until_one_has_been_heard() {
        assert_eq!(credits(&[11, 79, 1, 10, 10, 10]).await, [10, 40, 40, 40, 110, 120]);
    }
}
