//! Re-entry: a request made inside `run` for the lock that `run` holds.
//!
//! What counts is the call stack. The holds in scope are visible only while their body is being
//! polled, so two bodies joined side by side do not see each other's.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};
use tokio::task;
use tokio::time::timeout_at;

use crate::acquire::Wish;
use crate::held::Grant;
use crate::place::Loss;
use crate::{Error, ErrorKind, Held, Key, Mode, Result};

tokio::task_local! {
    static INNERMOST: Frame;
}

struct Frame {
    scope: Scope,
    /// The task that is running the body, if any. A body can drive a whole runtime on its stack,
    /// and that runtime's tasks are not the holder.
    task: Mutex<Option<task::Id>>,
}

#[derive(Clone)]
struct Scope {
    held: Held,
    outer: Option<Arc<Scope>>,
}

impl Frame {
    fn new(held: Held) -> Self {
        let outer = in_scope(|outer| Some(Arc::new(outer.clone())));
        Self { scope: Scope { held, outer }, task: task::try_id().into() }
    }
}

fn in_scope<T>(look: impl FnOnce(&Scope) -> Option<T>) -> Option<T> {
    let look = |frame: &Frame| (*frame.task.lock() == task::try_id()).then(|| look(&frame.scope));
    INNERMOST.try_with(look).ok().flatten().flatten()
}

pub(crate) fn scope<F: Future>(held: Held, body: F) -> impl Future<Output = F::Output> {
    // Before each poll of the body, since a future can move to another task.
    let note_the_task = poll_fn(|_| {
        INNERMOST.with(|frame| *frame.task.lock() = task::try_id());
        Poll::Pending
    });
    INNERMOST.scope(Frame::new(held), futures_lite::future::or(note_the_task, body))
}

pub(crate) fn blocking_scope<T>(held: Held, body: impl FnOnce() -> T) -> T {
    INNERMOST.sync_scope(Frame::new(held), body)
}

/// Keeps out the other requests that re-enter the same hold.
pub(crate) struct Entered {
    _gate: Gate,
    /// If that hold had re-entered another, its siblings stay out for as long too.
    _within: Option<Arc<Entered>>,
}

enum Gate {
    Alone { _guard: OwnedRwLockWriteGuard<()> },
    Together { _guard: OwnedRwLockReadGuard<()> },
}

/// A hold in scope that a request can re-enter.
pub(crate) struct Outer {
    grant: Grant,
    gate: Arc<RwLock<()>>,
    within: Option<Arc<Entered>>,
}

impl Outer {
    /// The innermost hold of `key` by the same `Locker`, unless that has been released. If it has
    /// been lost, so has the request: waiting for the name could be waiting for itself.
    pub(crate) fn find(client: u64, key: &Key) -> Option<Result<Self>> {
        in_scope(|innermost| {
            let mut scopes = std::iter::successors(Some(innermost), |scope| scope.outer.as_deref());
            scopes.find_map(|Scope { held, .. }| {
                let grant =
                    held.grant(key).filter(|grant| grant.place.claim.owner.client == client)?;
                let within = match &grant.entered {
                    Some(entered) => Some(entered.upgrade()?),
                    None => None,
                };
                let standing = match held.check(grant) {
                    Err(Loss::Released) => return None,
                    standing => standing.map_err(|loss| grant.error(loss)),
                };
                Some(standing.map(|()| Self {
                    grant: Grant::new(grant.place.clone(), grant.pass, grant.token, grant.mode),
                    gate: grant.gate.get_or_init(Arc::default).clone(),
                    within,
                }))
            })
        })
    }

    /// Re-enters, or gives `None` if a sibling is still inside at the deadline.
    pub(crate) async fn enter(self, wish: &Wish<'_>) -> Result<Option<(Grant, Arc<Entered>)>> {
        let Self { mut grant, gate, within } = self;
        let covered = match (grant.mode, wish.mode) {
            (Mode::Permits(held), Mode::Permits(asked)) => held <= asked,
            (held, asked) => held == Mode::Exclusive || held == asked,
        };
        if !covered {
            let cause = format!(
                "asked for as {} while held as {}, which would wait for itself; \
                 take the stricter lock first",
                wish.mode, grant.mode
            );
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        grant.mode = wish.mode;
        let entering = async {
            match wish.mode {
                Mode::Shared => Gate::Together { _guard: gate.read_owned().await },
                _ => Gate::Alone { _guard: gate.write_owned().await },
            }
        };
        // Unconstrained: a free gate must not read as busy because the task has to yield.
        let entering = task::coop::unconstrained(entering);
        let gate = match wish.deadline {
            Some(deadline) => timeout_at(deadline, entering).await.ok(),
            None => Some(entering.await),
        };
        Ok(gate.map(|gate| {
            let entered = Arc::new(Entered { _gate: gate, _within: within });
            grant.entered = Some(Arc::downgrade(&entered));
            (grant, entered)
        }))
    }
}
