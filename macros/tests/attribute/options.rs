//! What each argument does.

use std::{future::pending, time::Duration};

use distributelock::{ErrorKind, Locker, Options, Result, lockable, memory::Store};
use tokio::{
    join,
    time::{Instant, sleep},
};

use crate::{AppError, BUSY};

const SECOND: Duration = Duration::from_secs(1);

async fn work() -> Result<(), AppError> {
    sleep(SECOND).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_refused_and_other_fields_are_not() {
    #[lockable(locker = locker, fields(id))]
    async fn submit(locker: &Locker, id: u32) -> Result<(), AppError> {
        work().await
    }
    let locker = Locker::memory();
    let outcomes = join!(submit(&locker, 1), submit(&locker, 1), submit(&locker, 2));
    assert_eq!(outcomes, (Ok(()), Err(BUSY), Ok(())));
    assert_eq!(submit(&locker, 1).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn the_body_does_not_run_without_the_lock() {
    #[lockable(locker = locker, key = key, message = format!("{key} is taken"))]
    async fn mark(locker: &Locker, key: &str, ran: &mut bool) -> Result<()> {
        *ran = true;
        Ok(())
    }
    let client = Store::new().client();
    let locker = client.locker(Options::default());
    let mut ran = false;

    let _guard = locker.lock("held").await.unwrap();
    let busy = mark(&locker, "held", &mut ran).await.unwrap_err();
    assert_eq!((busy.kind(), busy.message()), (ErrorKind::Busy, "held is taken"));
    let invalid = mark(&locker, "", &mut ran).await.unwrap_err();
    assert_eq!(invalid.kind(), ErrorKind::InvalidKey);
    client.disconnect();
    let outage = mark(&locker, "free", &mut ran).await.unwrap_err();
    assert_eq!(outage.kind(), ErrorKind::Unavailable);
    assert!(!ran);
}

#[tokio::test(start_paused = true)]
async fn wait_takes_text_an_expression_or_forever() {
    #[lockable(locker = locker, key = "k", wait = "1500ms")]
    async fn text(locker: &Locker) -> Result<(), AppError> {
        Ok(())
    }
    #[lockable(locker = locker, key = "k", wait = SECOND * seconds)]
    async fn expression(locker: &Locker, seconds: u32) -> Result<(), AppError> {
        Ok(())
    }
    #[lockable(locker = locker, key = "k", wait = "forever", fair)]
    async fn forever(locker: &Locker) -> Result<(), AppError> {
        Ok(())
    }
    let locker = Locker::memory();
    let guard = locker.lock("k").await.unwrap();
    let start = Instant::now();
    assert_eq!((text(&locker).await, start.elapsed().as_secs()), (Err(BUSY), 1));
    assert_eq!((expression(&locker, 3).await, start.elapsed().as_secs()), (Err(BUSY), 4));

    let release_later = async {
        sleep(SECOND * 600).await;
        let entries = locker.status("k").await.unwrap();
        assert_eq!(entries.len(), 3, "each fair waiter has its own place");
        drop(guard);
    };
    assert_eq!(join!(forever(&locker), forever(&locker), release_later), (Ok(()), Ok(()), ()));
}

#[tokio::test(start_paused = true)]
async fn readers_enter_together_and_permits_are_counted() {
    #[lockable(locker = locker, key = "report", shared)]
    async fn read(locker: &Locker) -> Result<(), AppError> {
        work().await
    }
    #[lockable(locker = locker, key = "report", permits = 2)]
    async fn export(locker: &Locker) -> Result<(), AppError> {
        work().await
    }
    let locker = &Locker::memory();
    assert_eq!(join!(read(locker), read(locker), export(locker)), (Ok(()), Ok(()), Err(BUSY)));
    assert_eq!(join!(export(locker), export(locker), export(locker)), (Ok(()), Ok(()), Err(BUSY)));
}

#[tokio::test(start_paused = true)]
async fn min_hold_runs_a_short_job_once_on_hosts_whose_timers_differ() {
    #[lockable(locker = locker, min_hold = "30s")]
    async fn nightly(locker: Locker) -> Result<(), AppError> {
        Ok(())
    }
    let store = Store::new();
    let host = || store.client().locker(Options::default());
    assert_eq!(nightly(host()).await, Ok(()));
    for _ in 0..4 {
        sleep(SECOND).await;
        assert_eq!(nightly(host()).await, Err(BUSY));
    }
    sleep(SECOND * 30).await;
    assert_eq!(nightly(host()).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn max_hold_stops_a_hung_body() {
    #[lockable(locker = locker, max_hold = "1m")]
    async fn hang(locker: &Locker) -> Result<(), AppError> {
        pending().await
    }
    let start = Instant::now();
    assert_eq!(hang(&Locker::memory()).await, Err(AppError::Lock(ErrorKind::Lost)));
    assert_eq!(start.elapsed().as_secs(), 60);
}

#[tokio::test]
async fn a_locked_function_re_enters_another_and_tokens_rise() {
    #[lockable(locker = locker, key = "k", held = lock)]
    async fn outer(locker: &Locker) -> Result<(i64, i64)> {
        Ok((lock.token(), inner(locker).await?))
    }
    #[lockable(locker = locker, key = "k", held = lock)]
    async fn inner(locker: &Locker) -> Result<i64> {
        Ok(lock.token())
    }
    let locker = Locker::memory();
    let (first, re_entered) = outer(&locker).await.unwrap();
    assert_eq!(first, re_entered);
    assert!(inner(&locker).await.unwrap() > first);
}
