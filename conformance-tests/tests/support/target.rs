//! Each driver, in each shape in which it is deployed.

use testbed::{Setup, Topology};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    /// What its tests are called.
    pub(crate) label: &'static str,
    /// `None` for the `file` driver.
    pub(crate) topology: Option<Topology>,
    /// ZooKeeper's `plain` recipe, the one driver without a queue.
    pub(crate) plain: bool,
}

impl Target {
    pub(crate) const FILE: Self = Self { label: "file", topology: None, plain: false };
    pub(crate) const REDIS: Self = Self::on("redis", Topology::Redis);
    pub(crate) const SENTINEL: Self = Self::on("redis_sentinel", Topology::RedisSentinel);
    pub(crate) const CLUSTER: Self = Self::on("redis_cluster", Topology::RedisCluster);
    pub(crate) const ZOOKEEPER: Self = Self::on("zookeeper", Topology::ZooKeeper);
    pub(crate) const PLAIN: Self =
        Self { label: "zookeeper_plain", plain: true, ..Self::ZOOKEEPER };
    pub(crate) const ENSEMBLE: Self = Self::on("zookeeper_ensemble", Topology::ZooKeeperEnsemble);
    pub(crate) const ETCD: Self = Self::on("etcd", Topology::Etcd);
    pub(crate) const ETCD_CLUSTER: Self = Self::on("etcd_cluster", Topology::EtcdCluster);

    pub(crate) const ALL: [Self; 9] = [
        Self::FILE,
        Self::REDIS,
        Self::SENTINEL,
        Self::CLUSTER,
        Self::ZOOKEEPER,
        Self::PLAIN,
        Self::ENSEMBLE,
        Self::ETCD,
        Self::ETCD_CLUSTER,
    ];

    const fn on(label: &'static str, topology: Topology) -> Self {
        Self { label, topology: Some(topology), plain: false }
    }

    /// The value of the `type` setting.
    pub(crate) fn driver(self) -> &'static str {
        self.topology.map_or("file", Topology::backend)
    }

    pub(crate) fn setup(self) -> Option<Setup> {
        self.topology.map(Topology::setup)
    }

    /// Why plain `cargo test` leaves it out.
    pub(crate) fn needs(self) -> Option<&'static str> {
        self.topology.map(|topology| match topology.backend() {
            "redis" => "needs redis-server",
            "zookeeper" => "needs ZooKeeper",
            _ => "needs etcd and --features etcd",
        })
    }
}
