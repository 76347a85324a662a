//! Looks at what a server stores without going through the driver.

use super::Outcome;
use std::path::Path;
use testbed::{Deployment, Topology};
use zookeeper_client::{Client, Error::NoNode};

pub(super) fn delete(servers: &Deployment, space: &str, name: &str) {
    match servers.topology().backend() {
        "redis" => servers.tool(&["-c", "del", &format!("{space}:{name}")]),
        "etcd" => servers.tool(&["del", "--prefix", &format!("/{space}/{name}/")]),
        _ => servers.tool(&[
            "deleteall",
            &format!("{}/{name}", zookeeper_root(servers, space)),
        ]),
    };
}

/// The keys or nodes in `space`, apart from the few that do not depend on the names in use.
pub(super) async fn count(servers: &Deployment, space: &str) -> Outcome<usize> {
    match servers.topology().backend() {
        "redis" => Ok(redis_keys(servers, space)),
        "etcd" => {
            let keys = servers.tool(&["get", "--prefix", "--keys-only", &format!("/{space}/")]);
            Ok(keys.split_whitespace().count())
        }
        _ => {
            let client = Client::connect(&servers.leader().address().to_string()).await?;
            match client
                .count_descendants_number(&zookeeper_root(servers, space))
                .await
            {
                Err(NoNode) => Ok(0),
                count => Ok(count?),
            }
        }
    }
}

pub(super) fn count_files(folder: &Path) -> usize {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter(|file| file.file_name() != "counter").count()
}

fn redis_keys(servers: &Deployment, space: &str) -> usize {
    let primaries = match servers.topology() {
        Topology::RedisCluster => servers.nodes(),
        _ => std::slice::from_ref(servers.leader()),
    };
    let of_names = |node| {
        let keys = servers.tool_on(node, &["keys", &format!("*{space}:*")]);
        keys.lines().filter(|key| !key.contains("counter")).count()
    };
    primaries.iter().map(of_names).sum()
}

fn zookeeper_root(servers: &Deployment, space: &str) -> String {
    let pairs = servers.pairs();
    let chroot = pairs
        .iter()
        .find_map(|(_, value)| value.find('/').map(|start| &value[start..]));
    format!("{}/{space}", chroot.unwrap_or_default())
}
