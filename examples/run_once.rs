//! A short job that runs once, although the timers of five hosts fire at different moments.

use std::time::Duration;

use distributelock::{Locker, Options, Result, memory::Store};

/// What each host's timer calls. Without `min_hold`, a late host would find the job finished and
/// the lock free. Make it longer than the timers differ and shorter than their period.
async fn on_timer(host: u32, locker: &Locker) -> Result<()> {
    let nightly = locker.lock("nightly-report").min_hold(Duration::from_secs(30));
    let ran = nightly.try_run(async |_| println!("host {host} sends the report")).await?;
    if ran.is_none() {
        println!("host {host} skips it");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let store = Store::new(); // Real hosts each call `distributelock::connect`.
    for host in 1..=5 {
        on_timer(host, &store.client().locker(Options::default())).await?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
