use std::collections::BTreeMap;

use super::{Note, Record};
use crate::Mode;

/// One name's requests in order of position `P`, each with a value `T`, and the grant rule.
#[derive(Debug)]
pub struct Queue<P, T = ()> {
    requests: BTreeMap<P, (Mode, T)>,
    /// The most permits that any request has asked for: no one further back can be admitted.
    widest: u32,
}

impl<P, T> Default for Queue<P, T> {
    fn default() -> Self {
        Self { requests: BTreeMap::new(), widest: 0 }
    }
}

impl<P: Ord, T> Queue<P, T> {
    /// The requests that hold the lock. This is the grant rule:
    ///
    /// - exclusive: nothing is ahead of it;
    /// - shared: only shared requests are ahead;
    /// - `n` permits: fewer than `n` requests are ahead, all of them permit requests.
    pub fn admitted(&self) -> impl Iterator<Item = (&P, &T)> {
        let first = self.requests.values().next().map(|(mode, _)| *mode);
        let widest = self.widest;
        (0..)
            .zip(&self.requests)
            .take_while(move |(ahead, (_, (mode, _)))| match (first, mode) {
                (Some(Mode::Shared), Mode::Shared) => true,
                (Some(Mode::Permits(_)), Mode::Permits(_)) => *ahead < widest,
                _ => *ahead == 0,
            })
            .filter(|(ahead, (_, (mode, _)))| !matches!(mode, Mode::Permits(n) if n <= ahead))
            .map(|(_, (position, (_, value)))| (position, value))
    }

    /// Whether the request at `position` holds the lock.
    pub fn admits(&self, position: &P) -> bool {
        self.admitted().any(|(admitted, _)| admitted == position)
    }

    /// Adds a request.
    pub fn insert(&mut self, position: P, mode: Mode, value: T) {
        if let Mode::Permits(count) = mode {
            self.widest = self.widest.max(count);
        }
        self.requests.insert(position, (mode, value));
    }

    /// Removes a request.
    pub fn remove(&mut self, position: &P) -> Option<T> {
        self.requests.remove(position).map(|(_, value)| value)
    }

    /// A request's value.
    pub fn get_mut(&mut self, position: &P) -> Option<&mut T> {
        self.requests.get_mut(position).map(|(_, value)| value)
    }

    /// Every request in order, with whether it holds the lock.
    pub fn iter(&self) -> impl Iterator<Item = (&P, &T, bool)> {
        let mut admitted = self.admitted().peekable();
        self.requests.iter().map(move |(position, (_, value))| {
            let holding = admitted.next_if(|(next, _)| *next == position).is_some();
            (position, value, holding)
        })
    }

    /// The number of holders and waiters.
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// Whether the name is free.
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }
}

impl<P: Ord, T> FromIterator<(P, Mode, T)> for Queue<P, T> {
    fn from_iter<I: IntoIterator<Item = (P, Mode, T)>>(requests: I) -> Self {
        let mut queue = Self::default();
        for (position, mode, value) in requests {
            queue.insert(position, mode, value);
        }
        queue
    }
}

impl Record {
    /// Sets `holding` by the grant rule on one name's records, given in queue order.
    pub fn mark_holders(records: &mut [Self]) {
        let modes = records.iter().map(|record| Note::mode_of(record.note.as_ref()));
        let queue: Queue<usize> = modes.enumerate().map(|(at, mode)| (at, mode, ())).collect();
        for (record, (_, (), holding)) in records.iter_mut().zip(queue.iter()) {
            record.holding = holding;
        }
    }
}

#[cfg(test)]
mod tests {
    use Mode::{Exclusive, Permits, Shared};

    use super::*;

    #[test]
    fn the_grant_rule() {
        let table: [(&[Mode], &[usize]); 8] = [
            (&[Exclusive, Exclusive], &[0]),
            (&[Exclusive, Shared], &[0]),
            (&[Shared, Shared, Exclusive, Shared], &[0, 1]),
            (&[Shared, Permits(5)], &[0]),
            (&[Permits(5), Shared, Permits(5)], &[0]),
            (&[Permits(2), Permits(2), Permits(2)], &[0, 1]),
            (&[Permits(1), Permits(1), Permits(3)], &[0, 2]),
            (&[], &[]),
        ];
        for (modes, holders) in table {
            let queue: Queue<usize> = (0..).zip(modes).map(|(at, mode)| (at, *mode, ())).collect();
            let admitted: Vec<_> = queue.admitted().map(|(at, ())| *at).collect();
            assert_eq!(admitted, holders, "{modes:?}");
        }
    }
}
