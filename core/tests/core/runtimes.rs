use distributelock_core::Locker;
use tokio::runtime::Builder;

use crate::secs;

/// As a `static` is, between `#[tokio::test]`s.
#[test]
fn a_memory_locker_serves_one_runtime_after_another() {
    let locker = Locker::memory();
    let tokens = [(); 3].map(|()| {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { locker.lock("job").wait(secs(30)).await.unwrap().token() })
    });
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
}

#[tokio::test]
async fn a_blocking_call_works_inside_a_task() {
    let locker = Locker::memory().blocking();
    let ran = (0..1000).filter(|_| locker.lock("job").try_run(|_| ()).unwrap().is_some());
    assert_eq!(ran.count(), 1000);
}

#[tokio::test]
async fn a_dropped_guard_is_released_though_the_caller_then_blocks() {
    let locker = Locker::memory().blocking();
    drop(locker.lock("job").acquire().unwrap());
    assert!(locker.try_lock("job").unwrap().is_some());
}
