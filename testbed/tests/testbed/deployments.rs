use std::net::TcpStream;

use testbed::{Deployment, Topology, wait_until};

/// Stores a lock's record as another client would, then counts and deletes it.
fn counts_and_deletes(deployment: &Deployment, writes: &[&[&str]]) {
    assert_eq!(deployment.stored(), 0);
    for write in writes {
        deployment.tool(write);
    }
    assert_eq!(deployment.stored(), writes.len());
    deployment.delete_record("job");
    assert_eq!(deployment.stored(), writes.len() - 1);
    assert_eq!(deployment.watches(), 0);

    let _client = TcpStream::connect(deployment.leader().address()).unwrap();
    if cfg!(target_os = "linux") {
        wait_until("one connection", || deployment.connections() == 1);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn redis_is_counted() {
    let redis = Topology::Redis.setup().credentials().tls().start();
    counts_and_deletes(&redis, &[&["set", "lock:job", "x"]]);
}

#[test]
#[ignore = "needs ZooKeeper"]
fn zookeeper_is_counted() {
    let zookeeper = Topology::ZooKeeper.setup().credentials().tls().start();
    counts_and_deletes(&zookeeper, &[&["create", "/locks"], &["create", "/locks/job"]]);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_is_counted() {
    let etcd = Topology::Etcd.setup().credentials().tls().start();
    counts_and_deletes(&etcd, &[&["put", "/locks/job/1", "x"]]);
    etcd.compact();
}

#[test]
#[ignore = "needs ZooKeeper and etcd"]
fn a_killed_leader_is_replaced_and_rejoins() {
    for topology in [Topology::ZooKeeperEnsemble, Topology::EtcdCluster] {
        let cluster = topology.start();
        let old = cluster.leader();
        old.kill();
        assert_ne!(cluster.leader().address(), old.address());
        old.restart();
    }
}

#[test]
#[ignore = "needs redis-server"]
fn each_failover_promotes_a_replica_that_has_the_data() {
    let redis = Topology::RedisSentinel.start();
    redis.tool(&["set", "lock:job", "x"]);
    for _ in 0..3 {
        let old = redis.leader().address();
        redis.fail_over();
        assert_ne!(redis.leader().address(), old);
        assert_eq!(redis.stored(), 1);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_slot_moves_with_its_keys() {
    let redis = Topology::RedisCluster.start();
    redis.tool(&["-c", "set", "lock:job", "x"]);
    let owner = || redis.nodes().iter().position(|node| redis.tool_on(node, &["dbsize"]) == "1");
    let before = owner().unwrap();
    redis.move_slot("lock:job");
    assert_eq!(owner(), Some((before + 1) % 3));
}
