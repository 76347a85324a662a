//! The most that one `Locker` takes.

use distributelock_core::{ErrorKind, Locker};

#[tokio::test(start_paused = true)]
async fn a_lock_past_the_limit_is_refused_until_another_is_released() {
    let locker = Locker::memory();
    let mut guards = Vec::new();
    for number in 0..250_000 {
        guards.push(locker.lock(number.to_string()).await.unwrap());
    }
    let error = locker.lock("one more").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains("250000 locks"), "{error}");

    guards.pop().unwrap().release().await.unwrap();
    locker.lock("one more").await.unwrap().release().await.unwrap();
}
