//! Which primary of a cluster serves which slot.
//!
//! The client crate's cluster connection is not used. It reconnects out of sight, so a restart
//! could not be checked for, and it sends a script again when a reply is lost.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;
use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use redis::{Client, ConnectionAddr, FromRedisValue, RedisResult, Value};

use crate::endpoint::Address;

#[derive(Default)]
pub(crate) struct SlotMap(RwLock<View>);

#[derive(Default)]
struct View {
    primaries: HashMap<Slot, Arc<Address>>,
    /// Replicas too: any member can say who has taken over.
    members: BTreeSet<Address>,
}

impl SlotMap {
    /// Replaces the map with what `server` knows.
    pub(crate) async fn read(
        &self,
        server: &Client,
        connection: &mut MultiplexedConnection,
    ) -> RedisResult<()> {
        let ranges: Vec<Vec<Value>> =
            redis::cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
        let mut view = View::default();
        for range in &ranges {
            let [first, last, nodes @ ..] = range.as_slice() else { continue };
            let nodes: Vec<_> = nodes.iter().filter_map(|node| address(node, server)).collect();
            let Some(primary) = nodes.first().cloned().map(Arc::new) else { continue };
            let slots = u16::from_redis_value_ref(first)?..=u16::from_redis_value_ref(last)?;
            view.primaries.extend(slots.filter_map(Slot::new).map(|slot| (slot, primary.clone())));
            view.members.extend(nodes);
        }
        *self.0.write() = view;
        Ok(())
    }

    pub(crate) fn primary(&self, slot: Slot) -> Option<Arc<Address>> {
        self.0.read().primaries.get(&slot).cloned()
    }

    pub(crate) fn moved(&self, slot: Slot, to: Arc<Address>) {
        self.0.write().primaries.insert(slot, to);
    }

    pub(crate) fn primaries(&self) -> BTreeSet<Arc<Address>> {
        self.0.read().primaries.values().cloned().collect()
    }

    pub(crate) fn members(&self) -> Vec<Address> {
        self.0.read().members.iter().cloned().collect()
    }
}

/// A node with no host is on the host that was asked.
fn address(node: &Value, asked: &Client) -> Option<Address> {
    let [host, port, ..] = node.as_sequence()? else { return None };
    let host = String::from_redis_value_ref(host).ok().filter(|host| !host.is_empty());
    let host = host.or_else(|| match asked.get_connection_info().addr() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => Some(host.clone()),
        _ => None,
    })?;
    Some((host, u16::from_redis_value_ref(port).ok()?))
}
