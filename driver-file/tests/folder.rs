//! What can happen to the folder itself. The conformance suite covers the locks.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use distributelock_core::{ErrorKind, Locker, Options, Result};
use distributelock_file::FileSettings;
use tempfile::tempdir;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(60);
const COUNTER: &str = "distributelock.counter";
/// The first half of `printf job | sha256sum`.
const JOB_QUEUE: &str = "5e8c9902207afaeb7120430c585a445f.queue";

async fn try_connect(dir: &Path) -> Result<Locker> {
    let options = Options { lease: Duration::from_secs(1), ..Options::default() };
    Locker::new(FileSettings { dir: dir.into() }, options).await
}

async fn connect(dir: &Path) -> Locker {
    try_connect(dir).await.unwrap()
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = dir.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths
}

async fn until_entries(locker: &Locker, count: usize) {
    let reached = async {
        while locker.status("job").await.unwrap().len() != count {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, reached).await.unwrap();
}

#[tokio::test]
async fn a_half_written_line_is_skipped() {
    let folder = tempdir().unwrap();
    let (first, second) = (connect(folder.path()).await, connect(folder.path()).await);
    let guard = first.lock("job").await.unwrap();
    let queue = File::options().append(true).open(folder.path().join(JOB_QUEUE));
    queue.unwrap().write_all(br#"{"join":{"order":17"#).unwrap();

    assert!(second.try_lock("job").await.unwrap().is_none());
    let waiter = tokio::spawn(second.lock("job").wait(PATIENCE).into_future());
    until_entries(&first, 2).await;
    guard.release().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn what_a_power_cut_leaves_is_swept_and_tokens_rise() {
    let (before, after) = (tempdir().unwrap(), tempdir().unwrap());
    let locker = connect(before.path()).await;
    let guard = locker.lock_all(["job", "never again"]).await.unwrap();
    // The copies have no locks on them, and two have lost their contents.
    for file in files(before.path()) {
        fs::copy(&file, after.path().join(file.file_name().unwrap())).unwrap();
    }
    fs::write(after.path().join(COUNTER), [0; 20]).unwrap();
    fs::write(after.path().join(JOB_QUEUE), [0; 200]).unwrap();
    let theirs = after.path().join("notes.queue");
    fs::write(&theirs, "not ours").unwrap();

    let rebooted = connect(after.path()).await;
    let token = rebooted.lock("other").await.unwrap().token();
    assert!(guard.tokens().all(|(_, earlier)| token > earlier));
    rebooted.close().await;
    assert_eq!(files(after.path()), [after.path().join(COUNTER), theirs]);
}

#[tokio::test]
async fn tokens_rise_when_the_clock_is_behind_the_counter() {
    let folder = tempdir().unwrap();
    let far_future = 1_i64 << 54;
    fs::write(folder.path().join(COUNTER), far_future.to_string()).unwrap();
    let locker = connect(folder.path()).await;
    let first = locker.lock("job").await.unwrap().token();
    assert!(first > far_future * 256);
    assert!(locker.lock("job").await.unwrap().token() > first);
}

#[tokio::test]
async fn a_removed_folder_tells_the_holder_and_works_again() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("locks");
    let locker = connect(&dir).await;
    let guard = locker.lock("job").await.unwrap();
    fs::remove_dir_all(&dir).unwrap();
    timeout(PATIENCE, guard.lost()).await.unwrap();
    let next = locker.lock("job").wait(PATIENCE).await.unwrap();
    assert!(next.token() > guard.token());
}

#[tokio::test]
async fn a_process_frozen_in_a_change_is_an_outage_and_costs_no_lock() {
    let folder = tempdir().unwrap();
    let locker = connect(folder.path()).await;
    let guard = locker.lock("held").await.unwrap();
    let frozen = File::open(folder.path().join(COUNTER)).unwrap();
    frozen.lock().unwrap();

    let (tried, connected) = tokio::join!(locker.try_lock("job"), try_connect(folder.path()));
    assert_eq!(tried.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(connected.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(guard.is_held());

    frozen.unlock().unwrap();
    let other = connect(folder.path()).await;
    assert!(other.lock("job").wait(PATIENCE).await.is_ok());
    assert!(other.try_lock("held").await.unwrap().is_none());
}

#[tokio::test]
async fn a_long_queue_keeps_its_order_and_its_file_small() {
    let folder = tempdir().unwrap();
    let lockers = [connect(folder.path()).await, connect(folder.path()).await];
    let guard = lockers[0].lock("job").await.unwrap();
    let (turns, mut taken) = tokio::sync::mpsc::unbounded_channel();
    let mut waiters = JoinSet::new();
    for locker in lockers.iter().cycle().take(2500) {
        let (request, turns) = (locker.lock("job").fair(), turns.clone());
        let queue = folder.path().join(JOB_QUEUE);
        waiters.spawn(request.run(async move |held| {
            turns.send((held.token(), queue.metadata().unwrap().len())).unwrap();
        }));
    }
    until_entries(&lockers[0], 2501).await;
    drop((guard, turns));
    waiters.join_all().await.into_iter().for_each(Result::unwrap);

    let mut turns = Vec::new();
    taken.recv_many(&mut turns, usize::MAX).await;
    assert!(turns.is_sorted_by(|(a, _), (b, _)| a < b));
    assert!(turns[2499].1 < turns[0].1 / 4);
    assert!(!folder.path().join(JOB_QUEUE).exists());
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn held_locks_cost_no_descriptor_or_thread() {
    let folder = tempdir().unwrap();
    let locker = connect(folder.path()).await;
    let names = (0..2000).map(|number| number.to_string());
    let mut guards = Vec::new();
    for name in names {
        guards.push(locker.lock(name).await.unwrap());
    }
    for table in ["/proc/self/fd", "/proc/self/task"] {
        assert!(Path::new(table).read_dir().unwrap().count() < 500);
    }
    assert_eq!(locker.list().await.unwrap().len(), guards.len());
}

#[tokio::test]
async fn a_path_that_is_no_folder_is_a_bad_setting() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let unexpanded = ["~/locks", "${HOME}/locks"].map(Path::new);
    for dir in [Path::new(""), file.path(), &file.path().join("below")].iter().chain(&unexpanded) {
        let error = try_connect(dir).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig, "{error}");
    }
}

#[tokio::test]
#[cfg(unix)]
async fn files_are_open_to_exactly_those_who_can_share_the_folder() {
    use std::os::unix::fs::PermissionsExt;

    for (of_folder, of_files) in [(0o755, 0o600), (0o775, 0o660), (0o777, 0o666), (0o1777, 0o600)] {
        let folder = tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(of_folder)).unwrap();
        let _guard = connect(folder.path()).await.lock("job").await.unwrap();
        let mode = |file: &PathBuf| file.metadata().unwrap().permissions().mode() & 0o777;
        let modes: Vec<_> = files(folder.path()).iter().map(mode).collect();
        assert_eq!(modes, [of_files; 3]);
    }
}

#[tokio::test]
#[cfg(unix)]
async fn a_link_in_the_folder_is_not_followed() {
    let (folder, target) = (tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::os::unix::fs::symlink(&target, folder.path().join(COUNTER)).unwrap();
    assert!(try_connect(folder.path()).await.is_err());
    assert_eq!(fs::read(&target).unwrap(), b"");
}
