//! The signals sent to this program.

use std::future::poll_fn;
use std::task::Poll;
use std::{io, mem, ptr};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction};
use nix::unistd::Pid;
use tokio::signal::unix::{self, SignalKind};

use crate::failure::Failure;

/// These would end the program at once, and leave its lock or its place in the queue behind.
const FATAL: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// The signals that are caught, as one stream.
pub(crate) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub(crate) fn catch_fatal() -> io::Result<Self> {
        let mut signals = Self(Vec::new());
        for signal in FATAL {
            signals.catch(signal)?;
        }
        Ok(signals)
    }

    /// Leaves an ignored signal alone, so that the command inherits the effect of `nohup`.
    pub(super) fn catch(&mut self, signal: Signal) -> io::Result<()> {
        if !is_ignored(signal) {
            let stream = unix::signal(SignalKind::from_raw(signal as i32))?;
            self.0.push((signal, stream));
        }
        Ok(())
    }

    pub(super) async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            streams
                .find_map(|(signal, stream)| {
                    stream.poll_recv(context).is_ready().then_some(*signal)
                })
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Does `work`, unless a fatal signal comes first.
    pub(crate) async fn interrupt<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::pin!(work);
        loop {
            tokio::select! {
                biased;
                signal = self.next() => match signal {
                    Signal::SIGTSTP => suspend(Pid::this()),
                    fatal => return Err(Failure::interrupted(fatal)),
                },
                result = &mut work => return result,
            }
        }
    }
}

/// Stops `target`, which includes this process, as Ctrl-Z does. Returns once it is continued.
///
/// Unlike STOP, TSTP is discarded where no shell is left to continue us.
#[allow(unsafe_code)]
pub(super) fn suspend(target: Pid) {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code, and the one put back is the one that was there.
    unsafe {
        if let Ok(previous) = sigaction(Signal::SIGTSTP, &default) {
            let _ = kill(target, Signal::SIGTSTP);
            let _ = sigaction(Signal::SIGTSTP, &previous);
        }
    }
}

#[allow(unsafe_code)]
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
