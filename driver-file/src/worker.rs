//! The session's one thread for file I/O, so that a slow disk or a frozen process stalls no runtime.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use tokio::sync::oneshot;

use crate::store::Store;

enum Message {
    Job(Box<dyn FnOnce(&mut Store) + Send>),
    Rung,
    /// The sender is dropped once the session's files are gone.
    Stop(oneshot::Sender<()>),
}

/// Runs jobs in the order in which they were given. The thread ends when this is dropped.
pub(crate) struct Worker(mpsc::Sender<Message>);

impl Worker {
    pub(crate) async fn start(dir: PathBuf) -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let (opened, outcome) = oneshot::channel();
        let bell = sender.clone();
        let on_ring = Arc::new(move || drop(bell.send(Message::Rung)));
        let worker = Self(sender);
        let open_and_serve = move || match Store::open(&dir, on_ring) {
            Ok(store) => {
                let _ = opened.send(Ok(()));
                serve(store, &messages);
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        thread::Builder::new().name("distributelock-file".into()).spawn(open_and_serve)?;
        outcome.await.map_err(ended)??;
        Ok(worker)
    }

    /// A job whose caller has gone before it starts is skipped.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Store) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (caller, outcome) = oneshot::channel();
        let _ = self.0.send(Message::Job(Box::new(move |store| {
            if !caller.is_closed() {
                let _ = caller.send(job(store));
            }
        })));
        outcome.await.map_err(ended)?
    }

    pub(crate) async fn stop(&self) {
        let (stopped, done) = oneshot::channel();
        let _ = self.0.send(Message::Stop(stopped));
        let _ = done.await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Stop(oneshot::channel().0));
    }
}

fn serve(mut store: Store, messages: &mpsc::Receiver<Message>) {
    let mut tended = Instant::now();
    loop {
        let rung = match messages.recv_timeout(store.patience().saturating_sub(tended.elapsed())) {
            Ok(Message::Job(job)) => {
                job(&mut store);
                false
            }
            Ok(Message::Rung) => true,
            Ok(Message::Stop(stopped)) => return drop((store, stopped)),
            Err(RecvTimeoutError::Timeout) => false,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if rung || tended.elapsed() >= store.patience() {
            store.tend();
            tended = Instant::now();
        }
    }
}

/// A session with no worker is as dead as one with no file.
fn ended(_: oneshot::error::RecvError) -> io::Error {
    io::ErrorKind::NotFound.into()
}
