//! The three ways in which Redis forgets a lock, and the defaults that cover them.

use std::thread;
use std::time::{Duration, Instant};

use distributelock::ErrorKind;
use testbed::{Topology, USERNAME};

use crate::client::{Client, LEASE, PATIENCE, Waiter, take};

/// Whether a holder that cannot hear of a restart still counts on its lock when a rival is granted it.
async fn restart_makes_two_holders(configure: impl Fn(Client) -> Client) -> bool {
    let redis = Topology::Redis.start();
    let relay = redis.relay();
    let holder =
        take(&configure(Client::with(redis.pairs_via(&relay))).connect().await, "job").await;
    let waiter = Waiter::queue(&configure(Client::of(&redis)).connect().await, "job").await;

    relay.cut();
    redis.leader().restart();

    let successor = waiter.granted().await;
    assert!(successor.token() > holder.token());
    holder.is_held()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_restart_makes_no_second_holder() {
    let by_default = |client: Client| client.unset("redis.restart-grace").lease(2 * LEASE);
    assert!(!restart_makes_two_holders(by_default).await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_restart_without_the_grace_does() {
    let without = |client: Client| client.set("redis.restart-grace", "0s").lease(PATIENCE);
    assert!(restart_makes_two_holders(without).await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn connect_waits_out_the_grace_so_that_the_first_try_succeeds() {
    let before_the_start = Instant::now();
    let redis = Topology::Redis.start();
    let locker = Client::of(&redis).unset("redis.restart-grace").lease(LEASE).connect().await;
    assert!(before_the_start.elapsed() >= LEASE);
    assert!(locker.try_lock("job").await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_server_that_evicts_is_refused_unless_allowed() {
    let redis = Topology::Redis.setup().option("maxmemory 100mb").start();
    let client = Client::of(&redis);
    client.assert_works().await;

    for policy in ["volatile-lru", "allkeys-random"] {
        redis.tool(&["config", "set", "maxmemory-policy", policy]);
        let error = client.refusal().await.to_string();
        assert!(error.contains(policy) && error.contains("allow-eviction"), "{error}");
    }
    client.clone().set("redis.allow-eviction", true).assert_works().await;

    // With no memory limit the policy never applies.
    redis.tool(&["config", "set", "maxmemory", "0"]);
    client.assert_works().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn one_cluster_node_that_evicts_is_enough_to_be_refused() {
    let redis = Topology::RedisCluster.start();
    let evict = ["config", "set", "maxmemory", "100mb", "maxmemory-policy", "volatile-lru"];
    redis.tool_on(&redis.nodes()[2], &evict);
    let error = Client::of(&redis).refusal().await.to_string();
    assert!(error.contains("allow-eviction"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn without_info_all_three_settings_are_required() {
    const SETTINGS: [&str; 3] = ["restart-grace", "allow-eviction", "min-replicas"];
    let redis = Topology::Redis.setup().credentials().start();
    redis.tool(&["acl", "setuser", USERNAME, "-@dangerous"]);
    let complete =
        Client::of(&redis).set("redis.allow-eviction", true).set("redis.min-replicas", 0);

    for missing in SETTINGS {
        let error = complete.clone().unset(&format!("redis.{missing}")).refusal().await.to_string();
        assert!(SETTINGS.iter().all(|setting| error.contains(setting)), "{error}");
    }
    complete.assert_works().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn too_few_replicas_is_unavailable_and_stalls_no_release() {
    let redis = Topology::RedisSentinel.start();
    let locker = Client::of(&redis).lease(PATIENCE).connect().await;
    let mut guards = Vec::new();
    for number in 0..30 {
        guards.push(take(&locker, &format!("held:{number}")).await);
    }
    let replicas = &redis.nodes()[1..];
    replicas.iter().for_each(|replica| replica.freeze());

    let stuck = tokio::spawn(locker.lock("job").wait(Duration::from_secs(5)).into_future());
    for guard in guards {
        guard.release().await.unwrap();
    }
    assert!(!stuck.is_finished(), "the releases waited behind the grant");
    let error = stuck.await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    assert!(error.to_string().contains("replica"), "{error}");

    replicas[0].thaw();
    take(&locker, "job").await.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_replica_once_seen_is_required_without_sentinel_too() {
    let redis = Topology::RedisSentinel.start();
    let primary = format!("redis://{}", redis.leader().address());
    let direct = Client::of(&redis).unset("redis.sentinel-master").set("redis.url", primary);
    let locker = direct.connect().await;

    redis.nodes()[1..].iter().for_each(|replica| replica.kill());
    redis.tool(&["client", "kill", "user", "default"]);

    let error = locker.lock("job").wait(LEASE).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    let alone = direct.set("redis.min-replicas", 0).connect().await;
    assert!(alone.try_lock("other").await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn the_names_of_helper_keys_are_ordinary_names() {
    let redis = Topology::Redis.start();
    let client = Client::of(&redis);
    let locker = client.connect().await;
    let holder = take(&locker, "job").await;
    let waiter = Waiter::queue(&client.connect().await, "job").await;

    let helpers = redis.tool(&["keys", "lock:{*"]);
    assert!(helpers.contains(":queue") && helpers.contains(":token"), "{helpers}");
    for name in helpers.lines().filter_map(|key| key.strip_prefix("lock:")) {
        locker.try_lock(name).await.unwrap().expect(name).release().await.unwrap();
    }
    waiter.succeed(holder).await.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_flushed_script_cache_goes_unnoticed() {
    let redis = Topology::Redis.start();
    let client = Client::of(&redis);
    let holder = take(&client.connect().await, "job").await;
    let waiter = Waiter::queue(&client.connect().await, "job").await;
    redis.tool(&["script", "flush"]);
    waiter.succeed(holder).await.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_lock_changes_hands_while_its_slot_moves() {
    let redis = Topology::RedisCluster.start();
    let client = Client::of(&redis);
    let lockers = [client.connect().await, client.connect().await];
    let mut holder = take(&lockers[0], "job").await;

    let moves = thread::spawn(move || {
        (0..9).for_each(|_| redis.move_slot("lock:job"));
        redis
    });
    for locker in lockers.iter().cycle().skip(1) {
        holder = Waiter::queue(locker, "job").await.succeed(holder).await;
        if moves.is_finished() {
            break;
        }
    }
    let _redis = moves.join().unwrap();
    holder.release().await.unwrap();
}
