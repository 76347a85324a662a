//! Ten workers find that a shared access token has expired, and only one refreshes it.

use std::{sync::Mutex, time::Duration};

use distributelock::{Locker, Options, Result, memory::Store};
use tokio::task::JoinSet;

/// Stands for a cache that every host can read.
static CACHE: Mutex<Option<String>> = Mutex::new(None);

fn cached() -> Option<String> {
    CACHE.lock().unwrap().clone()
}

async fn access_token(locker: Locker) -> Result<String> {
    if let Some(token) = cached() {
        return Ok(token);
    }
    // A guard, not `run`: a refresh that has spent the old token must not be dropped half-way.
    let _guard = locker.lock("access-token").wait(Duration::from_secs(30)).await?;
    // Look again, since whoever held the lock before may have refreshed it.
    if let Some(token) = cached() {
        return Ok(token);
    }
    println!("refreshing");
    tokio::time::sleep(Duration::from_millis(100)).await; // Ask the identity provider.
    Ok(CACHE.lock().unwrap().insert("fresh-token".into()).clone())
}

#[tokio::main]
async fn main() -> Result<()> {
    let store = Store::new(); // Real hosts each call `distributelock::connect`.
    let mut workers = JoinSet::new();
    for _ in 0..10 {
        workers.spawn(access_token(store.client().locker(Options::default())));
    }
    for token in workers.join_all().await {
        println!("using {}", token?);
    }
    Ok(())
}
