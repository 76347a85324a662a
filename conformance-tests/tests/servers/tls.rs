//! Certificates are verified, in both directions.

use testbed::{Certificates, Deployment, Topology};

use crate::cases;
use crate::client::{Client, LONG_LEASE};

cases!(the_server_is_verified {
    on_redis: the_server_is_verified(Topology::Redis),
    on_zookeeper: the_server_is_verified(Topology::ZooKeeper),
    on_etcd: the_server_is_verified(Topology::Etcd),
});

async fn the_server_is_verified(topology: Topology) {
    let server = topology.setup().tls().credentials().start();
    Client::of(&server).assert_works().await;
    assert_wrong_ca_is_refused(&server).await;
}

cases!(a_client_certificate_is_shown {
    to_redis: a_client_certificate_is_shown(Topology::Redis),
    to_zookeeper: a_client_certificate_is_shown(Topology::ZooKeeper),
    to_etcd: a_client_certificate_is_shown(Topology::Etcd),
});

async fn a_client_certificate_is_shown(topology: Topology) {
    let server = topology.setup().client_certificates().start();
    Client::of(&server).assert_works().await;
    assert_strangers_are_refused(&server).await;
}

cases!(certificates_and_a_password_outlast {
    a_sentinel_failover: outlast(Topology::RedisSentinel, Deployment::fail_over),
    a_moving_cluster_slot: outlast(Topology::RedisCluster, |redis| redis.move_slot("lock:job")),
    a_killed_zookeeper_leader: outlast(Topology::ZooKeeperEnsemble, |all| all.leader().kill()),
    a_killed_etcd_leader: outlast(Topology::EtcdCluster, |all| all.leader().kill()),
});

/// The fault sends clients to another server, to which they must bring all of their settings.
async fn outlast(topology: Topology, fault: fn(&Deployment)) {
    let servers = topology.setup().client_certificates().credentials().start();
    assert_wrong_ca_is_refused(&servers).await;
    assert_strangers_are_refused(&servers).await;
    Client::of(&servers).lease(LONG_LEASE).assert_outlasts(|| fault(&servers)).await;
}

async fn assert_wrong_ca_is_refused(servers: &Deployment) {
    let folder = tempfile::tempdir().unwrap();
    let unrelated = Certificates::generate(folder.path());
    let ca = format!("{}.tls.ca", servers.topology().backend());
    let error = Client::of(servers).set(&ca, unrelated.ca.display()).refusal().await.to_string();
    assert!(error.contains("certificate"), "{error}");
}

/// Tries a client whose certificate another authority signed, and one that has none.
async fn assert_strangers_are_refused(servers: &Deployment) {
    let (client, backend) = (Client::of(servers), servers.topology().backend());
    let folder = tempfile::tempdir().unwrap();
    let unrelated = Certificates::generate(folder.path());
    let [cert, key] = ["cert", "key"].map(|file| format!("{backend}.tls.{file}"));
    let stranger = client.clone().set(&cert, unrelated.client_cert.display());
    stranger.set(&key, unrelated.client_key.display()).refusal().await;
    client.unset(&cert).unset(&key).refusal().await;
}
