//! Redis: alone, under Sentinel, or as a Cluster.

use std::net::SocketAddr;
use std::process::Command;

use crate::deployment::{Plan, Server};
use crate::node::{Probe, Site};
use crate::{Deployment, Node, PASSWORD, Topology, USERNAME, tool, wait_for, wait_until};

/// The name under which the Sentinel knows the primary.
const MASTER: &str = "locks";
const SLOTS: usize = 16_384;

pub(crate) struct Redis;

impl Server for Redis {
    fn backend(&self) -> &'static str {
        "redis"
    }

    fn probe(&self) -> Probe {
        |address| match tool::run(cli(address).arg("ping"), "") {
            Ok(_) => true,
            Err(complaint) => complaint.contains("NOAUTH"),
        }
    }

    fn configure(&self, plan: &Plan<'_>, index: usize) -> Command {
        let (setup, site) = (plan.setup, &plan.sites[index]);
        // Without persistence, so that a restart forgets everything.
        let mut lines = vec!["save \"\"".to_owned()];
        match setup.topology {
            Topology::RedisSentinel => {
                lines.push("repl-diskless-sync-delay 0".into());
                // Otherwise a replica leaves a snapshot behind, and loads it when it restarts.
                lines.push("repl-diskless-load swapdb".into());
                if index > 0 {
                    lines.push(format!("replicaof 127.0.0.1 {}", plan.sites[0].plain.number()));
                }
            }
            Topology::RedisCluster => {
                lines.push("cluster-enabled yes".into());
                lines.push(format!("cluster-port {}", site.peer.number()));
            }
            _ => {}
        }
        if setup.credentials {
            lines.push(format!("requirepass {PASSWORD}"));
            lines.push(format!("masterauth {PASSWORD}"));
            lines.push(format!("user {USERNAME} on >{PASSWORD} ~* &* +@all"));
        }
        if let (Some(port), Some(files)) = (&site.tls, plan.certificates) {
            let demand = if setup.client_certificates { "yes" } else { "no" };
            lines.extend([
                format!("tls-port {}", port.number()),
                format!("tls-cert-file {:?}", files.server),
                format!("tls-key-file {:?}", files.server),
                format!("tls-ca-cert-file {:?}", files.ca),
                format!("tls-auth-clients {demand}"),
            ]);
        }
        lines.extend(setup.options.iter().cloned());
        server(site, lines)
    }

    fn assemble(&self, deployment: &mut Deployment) {
        match deployment.topology() {
            Topology::RedisSentinel => {
                deployment.wait_for_replicas();
                deployment.sentinel = Some(start_sentinel(deployment));
            }
            Topology::RedisCluster => form_cluster(deployment),
            _ => {}
        }
    }

    fn settings(&self, deployment: &Deployment) -> Vec<(&'static str, String)> {
        let scheme = if deployment.setup.tls { "rediss" } else { "redis" };
        let url = |address| format!("{scheme}://{address}");
        let mut settings = match &deployment.sentinel {
            Some(sentinel) => {
                vec![("url", url(sentinel.address())), ("sentinel-master", MASTER.into())]
            }
            None => vec![("url", deployment.list(url))],
        };
        // The server has only just started, and no client holds a lease from before that.
        settings.push(("restart-grace", "0s".into()));
        settings
    }

    fn tool(&self, deployment: &Deployment, node: &Node, args: &[&str]) -> Result<String, String> {
        let mut cli = cli(node.plain);
        if deployment.setup.credentials {
            cli.env("REDISCLI_AUTH", PASSWORD);
        }
        tool::run(cli.args(args), "")
    }

    fn leads(&self, deployment: &Deployment, node: &Node) -> Option<bool> {
        let Some(sentinel) = &deployment.sentinel else {
            return Some(true);
        };
        let primary = ask(sentinel, &["get-master-addr-by-name", MASTER]).ok()?;
        Some(primary.ends_with(&node.plain.port().to_string()))
    }

    fn stored(&self, deployment: &Deployment) -> Option<usize> {
        let keys = |node| self.tool(deployment, node, &["dbsize"]).ok()?.parse::<usize>().ok();
        match deployment.topology() {
            Topology::RedisCluster => deployment.nodes_up().map(keys).sum(),
            _ => keys(deployment.leader()),
        }
    }

    fn watches(&self, deployment: &Deployment, node: &Node) -> Option<usize> {
        let count = |kind| {
            let channels = self.tool(deployment, node, &["pubsub", kind]).ok()?;
            Some(channels.lines().filter(|name| !name.starts_with("__sentinel__")).count())
        };
        Some(count("channels")? + count("shardchannels")?)
    }

    fn delete_record(&self, deployment: &Deployment, name: &str) {
        deployment.tool(&["-c", "del", &format!("lock:{name}")]);
    }
}

impl Deployment {
    /// The Sentinel of [`Topology::RedisSentinel`].
    pub fn sentinel(&self) -> &Node {
        self.sentinel.as_ref().expect("a deployment with a Sentinel")
    }

    /// Kills the Redis primary, waits until the Sentinel has promoted a replica, and brings the
    /// old primary back as a replica of the new one.
    pub fn fail_over(&self) {
        let old = self.leader();
        old.kill();
        let new = self.leader().plain.port().to_string();
        // The Sentinel names the new primary a little before it has finished with the old one.
        wait_until("the failover to end", || {
            let primary = ask(self.sentinel(), &["master", MASTER]).unwrap_or_default();
            primary.contains(&format!("\nport\n{new}\n"))
        });
        old.restart();
        // The Sentinel would do the same, but only after several seconds.
        self.tool_on(old, &["replicaof", "127.0.0.1", &new]);
        self.tool_on(old, &["config", "rewrite"]);
        self.wait_for_replicas();
        wait_until_watching(self.sentinel(), self.nodes_up().count() - 1);
    }

    /// Waits until every Redis replica that is up acknowledges the primary's writes.
    pub fn wait_for_replicas(&self) {
        let replicas = self.nodes_up().count() - 1;
        wait_until("the replicas to catch up", || {
            let report = self.tool(&["info", "replication"]);
            // A replica is listed as online a little before its first acknowledgement.
            let caught_up =
                |line: &&str| line.contains("state=online") && !line.contains("offset=0,");
            self.tool(&["publish", "testbed", "something to acknowledge"]);
            report.lines().filter(caught_up).count() >= replicas
        });
    }

    /// Moves the Redis Cluster slot of `key` (such as `lock:job`) to the next node. Keys go one at
    /// a time, so clients also meet a slot that is split between two nodes.
    pub fn move_slot(&self, key: &str) {
        let slot = self.tool(&["cluster", "keyslot", key]);
        let nodes = self.nodes();
        let owns = |node| Redis.tool(self, node, &["exists", key]).is_ok();
        let owner = wait_for("the slot's owner", || nodes.iter().position(owns));
        let [from, to, other] = [0, 1, 2].map(|step| &nodes[(owner + step) % nodes.len()]);
        let [from_id, to_id] = [from, to].map(|node| self.tool_on(node, &["cluster", "myid"]));

        self.tool_on(to, &["cluster", "setslot", &slot, "importing", &from_id]);
        self.tool_on(from, &["cluster", "setslot", &slot, "migrating", &to_id]);
        let port = to.plain.port().to_string();
        loop {
            let key = self.tool_on(from, &["cluster", "getkeysinslot", &slot, "1"]);
            if key.is_empty() {
                break;
            }
            let mut migrate = vec!["migrate", "127.0.0.1", &port, &key, "0", "5000", "replace"];
            if self.setup.credentials {
                migrate.extend(["auth", PASSWORD]);
            }
            self.tool_on(from, &migrate);
        }
        for node in [to, from, other] {
            self.tool_on(node, &["cluster", "setslot", &slot, "node", &to_id]);
        }
    }
}

fn server(site: &Site, mut lines: Vec<String>) -> Command {
    lines.extend(["bind 127.0.0.1".into(), format!("port {}", site.plain.number())]);
    site.write("redis.conf", &lines);
    let mut command = Command::new("redis-server");
    command.arg(site.folder.join("redis.conf"));
    command
}

fn cli(address: SocketAddr) -> Command {
    let mut cli = Command::new("redis-cli");
    cli.args(["-e", "-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    cli
}

fn ask(sentinel: &Node, args: &[&str]) -> Result<String, String> {
    tool::run(cli(sentinel.plain).arg("sentinel").args(args), "")
}

fn start_sentinel(deployment: &Deployment) -> Node {
    let primary = deployment.nodes()[0].plain.port();
    let mut lines = vec![
        format!("sentinel monitor {MASTER} 127.0.0.1 {primary} 1"),
        format!("sentinel down-after-milliseconds {MASTER} 2000"),
        format!("sentinel failover-timeout {MASTER} 3000"),
        format!("sentinel parallel-syncs {MASTER} 2"),
    ];
    if deployment.setup.credentials {
        lines.push(format!("sentinel auth-pass {MASTER} {PASSWORD}"));
    }
    let site = Site::new(false);
    let mut command = server(&site, lines);
    let sentinel = site.launch(command.arg("--sentinel"), Redis.probe());
    sentinel.wait_until_serving();
    // By default it asks the nodes about themselves only every ten seconds.
    ask(&sentinel, &["debug", "info-period", "500"]).expect("Redis 7 or later");
    wait_until_watching(&sentinel, 2);
    sentinel
}

/// Waits until the Sentinel knows of that many working replicas, and so could promote one.
fn wait_until_watching(sentinel: &Node, replicas: usize) {
    wait_until("the Sentinel to find the replicas", || {
        let report = ask(sentinel, &["replicas", MASTER]).unwrap_or_default();
        report.matches("master-link-status\nok").count() >= replicas
    });
}

fn form_cluster(deployment: &Deployment) {
    let nodes = deployment.nodes();
    for (index, node) in nodes.iter().enumerate() {
        let [first, end] = [index, index + 1].map(|n| n * SLOTS / nodes.len());
        let [first, last, epoch] = [first, end - 1, index + 1].map(|n| n.to_string());
        deployment.tool_on(node, &["cluster", "addslotsrange", &first, &last]);
        deployment.tool_on(node, &["cluster", "set-config-epoch", &epoch]);
        for earlier in &nodes[..index] {
            let [port, bus] = [earlier.plain.port(), earlier.peer_port()].map(|n| n.to_string());
            deployment.tool_on(node, &["cluster", "meet", "127.0.0.1", &port, &bus]);
        }
    }
    for node in nodes {
        wait_until("the cluster to form", || {
            deployment.tool_on(node, &["cluster", "info"]).contains("cluster_state:ok")
        });
    }
}
