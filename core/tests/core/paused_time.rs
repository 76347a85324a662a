//! The clock's rules, to the tick.

use distributelock_core::memory::Store;
use distributelock_core::{ErrorKind, Locker, Options};
use tokio::time::{Instant, advance, sleep};

use crate::secs;

#[tokio::test(start_paused = true)]
async fn cut_off_holder_is_told_at_six_tenths_and_replaced_at_the_lease() {
    let (store, start) = (Store::new(), Instant::now());
    let link = store.client();
    let guard = link.locker(Options::default()).lock("job").await.unwrap();
    link.disconnect();
    guard.lost().await;
    assert_eq!(start.elapsed(), secs(6));

    let successor = store.client().locker(Options::default()).lock("job").await.unwrap();
    assert_eq!(start.elapsed(), secs(10));
    link.reconnect();
    sleep(secs(30)).await;
    assert!(!guard.is_held() && successor.is_held());
}

#[tokio::test(start_paused = true)]
async fn expiring_a_name_tells_its_holder() {
    let store = Store::new();
    let locker = store.client().locker(Options::default());
    let stopped = locker.lock("job").run(async |_| {
        store.expire("job");
        sleep(secs(60)).await;
    });
    assert_eq!(stopped.await.unwrap_err().kind(), ErrorKind::Lost);
    assert!(store.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_the_clock_does_not_cost_a_lone_client_its_lock() {
    let guard = Locker::memory().lock("job").await.unwrap();
    advance(secs(3600)).await;
    assert!(guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn waits_and_holds_end_on_time() {
    let (locker, start) = (Locker::memory(), Instant::now());
    drop(locker.lock("job").min_hold(secs(30)).await.unwrap());
    let busy = locker.lock("job").wait(secs(5)).message("running").await.unwrap_err();
    assert_eq!(
        (busy.kind(), busy.message(), start.elapsed()),
        (ErrorKind::Busy, "running", secs(5))
    );

    let guard = locker.lock("job").max_hold(secs(60)).await.unwrap();
    assert_eq!(start.elapsed(), secs(30));
    guard.lost().await;
    assert_eq!(start.elapsed(), secs(90));
}

#[tokio::test(start_paused = true)]
async fn a_token_past_63_bits_is_refused_and_leaves_nothing() {
    let store = Store::new();
    let locker = store.client().locker(Options { token_base: i64::MAX, ..Options::default() });
    assert_eq!(locker.lock("job").await.unwrap_err().kind(), ErrorKind::InvalidConfig);
    assert!(locker.list().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn status_gives_the_token_as_a_string() {
    let locker = Locker::memory();
    let guard = locker.lock("job").await.unwrap();
    let json = serde_json::to_value(locker.status("job").await.unwrap()).unwrap();
    assert_eq!(json[0]["token"], guard.token().to_string());
}
