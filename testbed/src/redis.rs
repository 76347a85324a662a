//! Redis: alone, under Sentinel, or as a Cluster.

use std::net::SocketAddr;
use std::process::Command;
use std::slice;

use crate::deployment::{Plan, Server};
use crate::node::{Probe, Site};
use crate::sentinel::MASTER;
use crate::{
    Certificates, Deployment, Node, PASSWORD, Setup, Topology, USERNAME, tool, wait_for, wait_until,
};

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
                    lines.push(format!("replicaof 127.0.0.1 {}", plan.sites[0].address().port()));
                }
            }
            Topology::RedisCluster => {
                lines.push("cluster-enabled yes".into());
                lines.push(format!("cluster-port {}", site.peer.number()));
                lines.push("repl-diskless-sync-delay 0".into());
            }
            _ => {}
        }
        if setup.credentials {
            lines.push(format!("requirepass {PASSWORD}"));
            lines.push(format!("masterauth {PASSWORD}"));
            lines.push(format!("user {USERNAME} on >{PASSWORD} ~* &* +@all"));
        }
        lines.extend(tls(setup, site, plan.certificates));
        lines.extend(setup.options.iter().cloned());
        server(site, lines)
    }

    fn assemble(&self, deployment: &mut Deployment) {
        match deployment.topology() {
            Topology::RedisSentinel => {
                deployment.wait_for_replicas();
                deployment.start_sentinels();
            }
            Topology::RedisCluster => form_cluster(deployment),
            _ => {}
        }
    }

    fn settings(&self, deployment: &Deployment) -> Vec<(&'static str, String)> {
        let scheme = if deployment.setup.tls { "rediss" } else { "redis" };
        let url = |address| format!("{scheme}://{address}");
        let mut settings = vec![("url", deployment.list(url))];
        if deployment.topology() == Topology::RedisSentinel {
            settings.push(("sentinel-master", MASTER.into()));
        }
        // The server has only just started, and no client holds a lease from before that.
        settings.push(("restart-grace", "0s".into()));
        settings
    }

    fn tool(&self, deployment: &Deployment, node: &Node, args: &[&str]) -> Result<String, String> {
        let mut cli = cli(node.plain);
        let is_sentinel = deployment.sentinels.iter().any(|sentinel| sentinel.plain == node.plain);
        if deployment.setup.credentials && !is_sentinel {
            cli.env("REDISCLI_AUTH", PASSWORD);
        }
        tool::run(cli.args(args), "")
    }

    fn leads(&self, deployment: &Deployment, node: &Node) -> Option<bool> {
        Some(deployment.sentinels_name(node))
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
    /// Waits until every Redis replica that is up acknowledges the primary's writes.
    pub fn wait_for_replicas(&self) {
        let replicas = self.nodes_up().count() - 1;
        wait_until("the replicas to catch up", || self.followers(self.leader()) >= replicas);
    }

    /// The Redis Cluster primary that serves `key` (such as `lock:job`).
    pub fn primary_of(&self, key: &str) -> &Node {
        &self.nodes()[self.index_of_primary(key)]
    }

    /// Starts a replica of a Redis Cluster primary, with these lines in its `redis.conf`, and waits
    /// until it could take over. The settings do not list it.
    pub fn add_replica(&self, primary: &Node, options: &[&str]) -> Node {
        let setup = options.iter().fold(self.setup.clone(), |setup, line| setup.option(line));
        let site = Site::new(setup.tls);
        let sites = slice::from_ref(&site);
        let plan = Plan { setup: &setup, sites, certificates: self.certificates.as_ref() };
        let command = Redis.configure(&plan, 0);
        let replica = site.launch(&command, Redis.probe());
        replica.wait_until_serving();

        let [id, primary_id] = [&replica, primary].map(|it| self.tool_on(it, &["cluster", "myid"]));
        let followers = self.followers(primary);
        self.nodes_up().for_each(|node| self.introduce(&replica, node));
        wait_until("the replica to meet its primary", || {
            Redis.tool(self, &replica, &["cluster", "replicate", &primary_id]).is_ok()
        });
        wait_until("the replica to catch up", || self.followers(primary) > followers);
        for voter in self.nodes_up() {
            wait_until("the cluster to hear of the replica", || {
                self.tool_on(voter, &["cluster", "replicas", &primary_id]).contains(&id)
            });
        }
        replica
    }

    /// Moves the Redis Cluster slot of `key` (such as `lock:job`) to the next node. Keys go one at
    /// a time, so clients also meet a slot that is split between two nodes.
    pub fn move_slot(&self, key: &str) {
        let slot = self.tool(&["cluster", "keyslot", key]);
        let nodes = self.nodes();
        let owner = self.index_of_primary(key);
        let [from, to, other] = [0, 1, 2].map(|step| &nodes[(owner + step) % nodes.len()]);
        let [from_id, to_id] = [from, to].map(|node| self.tool_on(node, &["cluster", "myid"]));

        self.tool_on(to, &["cluster", "setslot", &slot, "importing", &from_id]);
        self.tool_on(from, &["cluster", "setslot", &slot, "migrating", &to_id]);
        let port = to.port();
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

    fn index_of_primary(&self, key: &str) -> usize {
        let owns = |node| Redis.tool(self, node, &["exists", key]).is_ok();
        wait_for("the slot's owner", || self.nodes().iter().position(owns))
    }

    fn introduce(&self, newcomer: &Node, member: &Node) {
        let [port, bus] = [member.port(), member.peer_port().to_string()];
        self.tool_on(newcomer, &["cluster", "meet", "127.0.0.1", &port, &bus]);
    }

    /// How many replicas have acknowledged something. One is listed as online a little earlier.
    fn followers(&self, primary: &Node) -> usize {
        // A write for them to acknowledge, which needs no slot and changes nothing.
        self.tool_on(primary, &["function", "flush"]);
        let caught_up = |line: &&str| line.contains("state=online") && !line.contains("offset=0,");
        self.tool_on(primary, &["info", "replication"]).lines().filter(caught_up).count()
    }
}

/// The lines that make a server or a Sentinel speak TLS, if it is to.
pub(crate) fn tls(setup: &Setup, site: &Site, certificates: Option<&Certificates>) -> Vec<String> {
    let (Some(port), Some(files)) = (&site.tls, certificates) else { return Vec::new() };
    let demand = if setup.client_certificates { "yes" } else { "no" };
    vec![
        format!("tls-port {}", port.number()),
        format!("tls-cert-file {:?}", files.server),
        format!("tls-key-file {:?}", files.server),
        format!("tls-ca-cert-file {:?}", files.ca),
        format!("tls-auth-clients {demand}"),
        // Among themselves too, or they would name each other's plain ports to clients.
        "tls-replication yes".into(),
        "tls-cluster yes".into(),
    ]
}

pub(crate) fn server(site: &Site, mut lines: Vec<String>) -> Command {
    lines.extend(["bind 127.0.0.1".into(), format!("port {}", site.plain.number())]);
    site.write("redis.conf", &lines);
    let mut command = Command::new("redis-server");
    command.arg(site.folder.join("redis.conf"));
    command
}

pub(crate) fn cli(address: SocketAddr) -> Command {
    let mut cli = Command::new("redis-cli");
    cli.args(["-e", "-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    cli
}

fn form_cluster(deployment: &Deployment) {
    let nodes = deployment.nodes();
    for (index, node) in nodes.iter().enumerate() {
        let [first, end] = [index, index + 1].map(|n| n * SLOTS / nodes.len());
        let [first, last, epoch] = [first, end - 1, index + 1].map(|n| n.to_string());
        deployment.tool_on(node, &["cluster", "addslotsrange", &first, &last]);
        deployment.tool_on(node, &["cluster", "set-config-epoch", &epoch]);
        nodes[..index].iter().for_each(|earlier| deployment.introduce(node, earlier));
    }
    for node in nodes {
        wait_until("the cluster to form", || {
            deployment.tool_on(node, &["cluster", "info"]).contains("cluster_state:ok")
        });
    }
}
