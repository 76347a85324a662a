//! A rival whose wall clock is an hour off changes nothing.

use std::process::Command;
use std::time::UNIX_EPOCH;
use std::{env, io, thread};

use distributelock::Settings;
use testbed::{Pairs, Topology, to_env};

use crate::cases;
use crate::client::{Client, LEASE, take};
use crate::rival::{A_WHILE, Rival};

/// Set when a test runs its own binary under `faketime`, to play the rival.
const AS_RIVAL: &str = "PLAY_THE_RIVAL";
const HOUR: i64 = 3600;

cases!(an_hour_off_changes_nothing {
    on_redis: on_a_server(Topology::Redis),
    on_zookeeper: on_a_server(Topology::ZooKeeper),
    on_etcd: on_a_server(Topology::Etcd),
});

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs faketime"]
async fn an_hour_off_changes_nothing_on_files() {
    contend(|| {
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path().display().to_string();
        (vec![("type".into(), "file".into()), ("file.dir".into(), dir)], folder)
    })
    .await;
}

async fn on_a_server(topology: Topology) {
    contend(|| {
        let server = topology.start();
        (server.pairs(), server)
    })
    .await;
}

/// `start` gives the settings, and whatever has to live for them to work.
async fn contend<T>(start: impl FnOnce() -> (Pairs, T)) {
    if env::var_os(AS_RIVAL).is_some() {
        return play_the_rival().await;
    }
    let (pairs, _backend) = start();
    let locker = Client::with(pairs.clone()).lease(LEASE).connect().await;
    let mut holder = take(&locker, "job").await;

    for offset in [HOUR, -HOUR] {
        let mut command = this_test_under_faketime(offset);
        command.envs(to_env(pairs.clone()));
        let earlier = holder.token();
        let mut rival = Rival::succeed(command, holder).await;
        let token: i64 = rival.says("token").await.parse().unwrap();
        let its_clock: i64 = rival.says("clock").await.parse().unwrap();
        assert!((its_clock - wall_clock() - offset).abs() < 60, "faketime had no effect");

        // Longer than a lease, so that the rival has to renew.
        holder = rival.yield_to(&locker, LEASE + A_WHILE).await;
        assert!(earlier < token && token < holder.token());
    }
    holder.release().await.unwrap();
}

fn this_test_under_faketime(offset: i64) -> Command {
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    let mut command = Command::new("faketime");
    command.args(["-m", "--exclude-monotonic", "-f", &format!("{offset:+}")]);
    command.arg(env::current_exe().unwrap());
    command.args(["--exact", &test, "--ignored", "--no-capture", "--quiet"]).env(AS_RIVAL, "1");
    command.env("DISTRIBUTELOCK_LEASE", format!("{LEASE:?}"));
    command
}

async fn play_the_rival() {
    let locker = distributelock::connect(&Settings::load().unwrap()).await.unwrap();
    println!("waiting");
    let guard = take(&locker, "job").await;
    println!("held\ntoken {}\nclock {}", guard.token(), wall_clock());
    io::read_to_string(io::stdin()).unwrap();
    guard.release().await.unwrap();
}

fn wall_clock() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs().try_into().unwrap()
}
