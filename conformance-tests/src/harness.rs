//! Runs the cases as a test binary, with the flags and output of `cargo test`.

use crate::{Backend, Failure, case::Class, cases, failure::Outcome, timing::block_on};
use libtest_mimic::{Arguments, Completion, Trial};
use std::{
    process::ExitCode,
    sync::{Arc, LazyLock},
    thread,
};
use tokio::sync::{RwLock, Semaphore};

/// Most cases sleep, so far more of them run at once than there are cores.
const SIDE_BY_SIDE: usize = 24;
const HEAVY_SIDE_BY_SIDE: usize = 2;

/// Instantiates every case for each backend, as the tests `label::case`. Evaluates to a [`Suite`].
///
/// A backend's expression is evaluated only if one of its cases is to run, and the value is dropped
/// after the last, so it can start and own a server.
///
/// ```no_run
/// # use distributelock_conformance::{Backend, suite};
/// # fn example<B: Backend>(embedded: fn() -> B, start_server: fn() -> B) -> std::process::ExitCode {
/// suite! {
///     embedded: embedded(),
///     #[ignore = "needs a server"]
///     remote: start_server(),
/// }
/// .run()
/// # }
/// ```
#[macro_export]
macro_rules! suite {
    ($($(#[ignore = $reason:literal])? $label:ident: $backend:expr),+ $(,)?) => {
        $crate::Suite::default()
            $(.backend(stringify!($label), None$(.or(Some($reason)))?, move || $backend))+
    };
}

/// The tests of one test binary, made by [`suite!`].
#[derive(Default)]
#[must_use = "a suite does nothing until it is run"]
pub struct Suite {
    groups: Vec<Group>,
    side_by_side: Option<usize>,
}

/// Tests that share a backend.
struct Group {
    start: Box<dyn Fn() + Sync>,
    trials: Vec<(Class, Trial)>,
}

impl Suite {
    /// Adds every case for one backend. With an `ignore` reason they run only under `--ignored`
    /// or `--include-ignored`.
    pub fn backend<B: Backend>(
        mut self,
        label: &str,
        ignore: Option<&str>,
        start: impl FnOnce() -> B + Send + 'static,
    ) -> Self {
        let backend = Arc::new(LazyLock::new(start));
        let trials = cases::all().map(|case| {
            let backend = Arc::clone(&backend);
            let test = move || block_on(case.run(&**backend, ""));
            (case.class, trial(&format!("{label}::{}", case.name), ignore, case.class, test))
        });
        let trials = trials.collect();
        let start = Box::new(move || _ = LazyLock::force(&backend));
        self.groups.push(Group { start, trials });
        self
    }

    /// Adds a test of your own, which may panic. It runs beside the cases that mostly sleep.
    pub fn test(
        mut self,
        name: &str,
        ignore: Option<&str>,
        test: impl FnOnce() -> Result<(), Failure> + Send + 'static,
    ) -> Self {
        let trials = vec![(Class::Timed, trial(name, ignore, Class::Timed, test))];
        self.groups.push(Group { start: Box::new(|| ()), trials });
        self
    }

    /// Sets how many tests run together, for a machine or a server that cannot take 24.
    pub fn side_by_side(self, tests: usize) -> Self {
        Self { side_by_side: Some(tests.max(1)), ..self }
    }

    /// Runs the tests that the command line selects. `--test-threads=1` runs them one at a time;
    /// any other number gives way to [`side_by_side`](Self::side_by_side).
    pub fn run(self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        if arguments.test_threads != Some(1) {
            arguments.test_threads = self.side_by_side.or(Some(SIDE_BY_SIDE));
        }
        self.start_backends(&arguments);
        let mut trials: Vec<_> = self.groups.into_iter().flat_map(|group| group.trials).collect();
        trials.sort_by_key(|(class, _)| *class == Class::Heavy);
        let trials = trials.into_iter().map(|(_, trial)| trial).collect();
        libtest_mimic::run(&arguments, trials).exit_code()
    }

    /// Starting a server is heavy work too, so it is done before any case depends on timing.
    fn start_backends(&self, arguments: &Arguments) {
        let runs = |(_, trial): &(Class, Trial)| {
            !(arguments.list || arguments.is_filtered_out(trial) || arguments.is_ignored(trial))
        };
        thread::scope(|scope| {
            let needed = self.groups.iter().filter(|group| group.trials.iter().any(runs));
            let starts: Vec<_> = needed.map(|group| scope.spawn(&*group.start)).collect();
            // A backend that panics here fails each of its own cases, and no others.
            starts.into_iter().for_each(|start| drop(start.join()));
        });
    }
}

fn trial(
    name: &str,
    ignore: Option<&str>,
    class: Class,
    test: impl FnOnce() -> Outcome + Send + 'static,
) -> Trial {
    Trial::ignorable_test(name, move || match in_turn(class, test) {
        Ok(()) => Ok(Completion::Completed),
        Err(failure) if failure.is_inapplicable() => Ok(Completion::ignored_with(failure)),
        Err(failure) => Err(format!("{failure:#}").into()),
    })
    .with_ignored_flag(ignore.is_some())
    .with_kind(ignore.unwrap_or_default())
}

/// Heavy cases are listed last, and start only once the timed ones are over.
fn in_turn(class: Class, test: impl FnOnce() -> Outcome) -> Outcome {
    static TIMED: RwLock<()> = RwLock::const_new(());
    static HEAVY: Semaphore = Semaphore::const_new(HEAVY_SIDE_BY_SIDE);

    if class == Class::Heavy {
        drop(TIMED.blocking_write());
        let _turn = futures_lite::future::block_on(HEAVY.acquire())?;
        test()
    } else {
        let _running = TIMED.blocking_read();
        test()
    }
}
