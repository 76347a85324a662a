//! `check`: is this backend fit to lock on?

use std::io::{self, Write};
use std::time::{Duration, Instant};

use distributelock::{Locker, Settings};
use distributelock_conformance::{harmless_cases, run_harmless};

use crate::failure::Failure;
use crate::output::escaped;

const TIMED_REQUESTS: usize = 11;

pub(crate) async fn check(locker: &Locker, settings: &Settings) -> Result<(), Failure> {
    let prefix = format!("distributelock-check-{:016x}", fastrand::u64(..));
    let mut out = io::stdout();
    writeln!(out, "checking {} under {prefix}", locker.backend())?;
    // First, so that a backend that refuses every write gets one error and its exit status.
    current_token(locker, &prefix).await?;
    let round_trip = round_trip(locker, &prefix).await?;

    let (total, mut failed) = (harmless_cases().count(), 0);
    for (number, case) in (1..).zip(harmless_cases()) {
        let settings = settings.clone();
        let connect = move || {
            let settings = settings.clone();
            async move { distributelock::connect(&settings).await }
        };
        write!(out, "[{number:2}/{total}] {} ... ", case.replace('_', " "))?;
        out.flush()?;
        match run_harmless(case, &format!("{prefix}-{number}-"), connect).await {
            Ok(()) => writeln!(out, "ok")?,
            Err(failure) => {
                failed += 1;
                writeln!(out, "FAILED: {}", escaped(&failure.to_string()))?;
            }
        }
    }

    let token = current_token(locker, &prefix).await?;
    writeln!(out, "\n{} passed, {failed} failed", total - failed)?;
    writeln!(out, "lease granted  {:?}", locker.lease())?;
    writeln!(out, "round trip     {round_trip:.2?}")?;
    writeln!(out, "current token  {token}")?;
    match failed {
        0 => Ok(()),
        _ => Err(Failure::unfit("this backend is not fit to lock on")),
    }
}

async fn current_token(locker: &Locker, name: &str) -> distributelock::Result<i64> {
    let request = locker.lock(name).wait(Duration::ZERO);
    request.run(async |held| held.token()).await
}

/// The median time to read a free name.
async fn round_trip(locker: &Locker, name: &str) -> distributelock::Result<Duration> {
    let mut times = [Duration::ZERO; TIMED_REQUESTS];
    for time in &mut times {
        let began = Instant::now();
        locker.status(name).await?;
        *time = began.elapsed();
    }
    times.sort();
    Ok(times[TIMED_REQUESTS / 2])
}
