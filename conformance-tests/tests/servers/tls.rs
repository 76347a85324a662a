//! Certificates are verified, in both directions.

use testbed::{Certificates, Topology};

use crate::cases;
use crate::client::Client;

cases!(the_server_is_verified {
    on_redis: the_server_is_verified(Topology::Redis),
    on_zookeeper: the_server_is_verified(Topology::ZooKeeper),
    on_etcd: the_server_is_verified(Topology::Etcd),
});

async fn the_server_is_verified(topology: Topology) {
    let server = topology.setup().tls().credentials().start();
    let client = Client::of(&server);
    client.assert_works().await;

    let folder = tempfile::tempdir().unwrap();
    let unrelated = Certificates::generate(folder.path());
    let ca = format!("{}.tls.ca", topology.backend());
    let error = client.set(&ca, unrelated.ca.display()).refusal().await.to_string();
    assert!(error.contains("certificate"), "{error}");
}

cases!(a_client_certificate_is_shown {
    to_redis: a_client_certificate_is_shown(Topology::Redis),
    to_zookeeper: a_client_certificate_is_shown(Topology::ZooKeeper),
    to_etcd: a_client_certificate_is_shown(Topology::Etcd),
});

async fn a_client_certificate_is_shown(topology: Topology) {
    let server = topology.setup().client_certificates().start();
    let client = Client::of(&server);
    client.assert_works().await;

    let folder = tempfile::tempdir().unwrap();
    let unrelated = Certificates::generate(folder.path());
    let [cert, key] = ["cert", "key"].map(|file| format!("{}.tls.{file}", topology.backend()));
    let stranger = client.clone().set(&cert, unrelated.client_cert.display());
    stranger.set(&key, unrelated.client_key.display()).refusal().await;
    client.unset(&cert).unset(&key).refusal().await;
}
