//! Where sessions, renewal and clean-up run: out of reach of the application's executor.

use std::sync::{Arc, OnceLock};
use std::thread;

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::oneshot;

use crate::{Error, ErrorKind, Result};

/// A thread with a runtime of its own, which ends with the last clone.
#[derive(Clone)]
pub(crate) struct Keeper {
    thread: Arc<OnceLock<Result<Thread>>>,
    follows_caller: bool,
}

struct Thread {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Keeper {
    pub(crate) fn on_own_thread() -> Self {
        Self { thread: Arc::default(), follows_caller: false }
    }

    /// For unit tests: a paused clock exists only on the caller's own single-threaded runtime, so
    /// jobs run there when there is one.
    pub(crate) fn following_caller() -> Self {
        Self { thread: Arc::default(), follows_caller: true }
    }

    pub(crate) fn follows_caller(&self) -> bool {
        self.follows_caller
    }

    /// The thread's runtime, started on first use.
    pub(crate) fn runtime(&self) -> Result<&Handle> {
        let thread = self.thread.get_or_init(|| {
            Thread::start().map_err(|error| {
                let cause = format!("cannot start the thread that renews locks: {error}");
                Error::new(ErrorKind::Unavailable, cause).with_source(error)
            })
        });
        thread.as_ref().map(|thread| &thread.runtime).map_err(Error::clone)
    }

    /// Runs a job that must reach its end. If it was on the caller's runtime and that ends first,
    /// it starts again on the thread.
    pub(crate) fn spawn<J, F>(&self, job: J)
    where
        J: Fn() -> F + Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let here = Handle::try_current().ok().filter(|runtime| {
            self.follows_caller && runtime.runtime_flavor() == RuntimeFlavor::CurrentThread
        });
        let Some(here) = here else {
            return self.spawn_on_thread(job());
        };
        // A release from memory is done at once, which matters if the caller blocks next.
        let (mut work, keeper) = (Box::pin(job()), self.clone());
        if work.as_mut().now_or_never().is_some() {
            return;
        }
        let mut restart = Restart(Some(move || keeper.spawn_on_thread(job())));
        here.spawn(async move {
            work.await;
            restart.cancel();
        });
    }

    fn spawn_on_thread(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = self.runtime() {
            runtime.spawn(work);
        }
    }
}

impl Thread {
    fn start() -> std::io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (started, start) = std::sync::mpsc::channel();
        // The runtime is built and dropped on its thread: dropping one inside another panics.
        thread::Builder::new().name("distributelock".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = started.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        Ok(Self { runtime: start.recv().map_err(std::io::Error::other)??, _stop: stop })
    }
}

/// Calls its function when dropped, unless cancelled.
struct Restart<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Restart<F> {
    fn cancel(&mut self) {
        self.0 = None;
    }
}

impl<F: FnOnce()> Drop for Restart<F> {
    fn drop(&mut self) {
        if let Some(restart) = self.0.take() {
            restart();
        }
    }
}
