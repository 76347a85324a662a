//! Finding the server that holds a lock: the only one, a Sentinel's primary, or a slot's.

mod sentinel;

use std::sync::Arc;
use std::time::Duration;

use distributelock_core::Result;
use distributelock_core::driver::{REQUEST_TIMEOUT, invalid, within};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::Client;
use redis::cluster_routing::Slot;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::RedisSettings;
use crate::cluster::SlotMap;
use crate::endpoint::{Address, Endpoints, connect};
use crate::error::translate;
use crate::layout::Layout;
use crate::vetting::Vetting;

/// A cluster's primary, or `None` for the one primary that there otherwise is.
pub(crate) type Node = Option<Arc<Address>>;

pub(crate) struct Servers {
    pub(crate) lease: Duration,
    pub(crate) layout: Layout,
    pub(crate) vetting: Vetting,
    endpoints: Endpoints,
    topology: Topology,
    /// A request failed, so a server may have been replaced.
    doubt: Notify,
    last_doubt: Mutex<Instant>,
}

enum Topology {
    Single,
    Sentinel { master: String },
    Cluster(SlotMap),
}

impl Servers {
    pub(crate) async fn discover(settings: &RedisSettings, lease: Duration) -> Result<Self> {
        let layout = Layout::new(&settings.key_prefix)?;
        let vetting = Vetting::new(settings, lease)?;
        let endpoints = Endpoints::new(settings)?;
        let topology = match &settings.sentinel_master {
            Some(master) => Topology::Sentinel { master: master.clone() },
            None => first_answer(endpoints.seeds.iter().map(topology_of).collect()).await?,
        };
        if matches!(topology, Topology::Single) && endpoints.seeds.len() > 1 {
            return Err(invalid(
                "`redis.url` lists several servers that are not a cluster; give one, \
                 or list Sentinels and set `redis.sentinel-master`",
            ));
        }
        Ok(Self {
            lease,
            layout,
            vetting,
            endpoints,
            topology,
            doubt: Notify::new(),
            last_doubt: Instant::now().into(),
        })
    }

    pub(crate) fn slots(&self) -> Option<&SlotMap> {
        match &self.topology {
            Topology::Cluster(slots) => Some(slots),
            _ => None,
        }
    }

    pub(crate) fn node_of(&self, lock: &str) -> Node {
        self.slots()?.primary(Slot::for_key(lock))
    }

    pub(crate) fn nodes(&self) -> Vec<Node> {
        match self.slots() {
            Some(slots) => slots.primaries().into_iter().map(Some).collect(),
            None => vec![None],
        }
    }

    /// Where `node` is now. Sentinels are asked each time.
    pub(crate) async fn locate(&self, node: &Node) -> Result<Client> {
        match (node, &self.topology) {
            (Some(address), _) => self.endpoints.at(Address::clone(address)),
            (None, Topology::Sentinel { master }) => {
                self.endpoints
                    .at(sentinel::primary(&self.endpoints.seeds, master, self.lease).await?)
            }
            (None, _) => Ok(self.endpoints.seeds[0].clone()),
        }
    }

    pub(crate) fn doubt(&self) {
        *self.last_doubt.lock() = Instant::now();
        self.doubt.notify_one();
    }

    pub(crate) fn calm_since(&self, time: Instant) -> bool {
        *self.last_doubt.lock() <= time
    }

    /// Reads a cluster's map again whenever it is in doubt, asking a few members in turn.
    pub(crate) async fn track_cluster(&self) {
        let Some(slots) = self.slots() else { return };
        for round in 0.. {
            self.doubt.notified().await;
            let members = slots.members().into_iter().filter_map(|at| self.endpoints.at(at).ok());
            let members: Vec<_> = members.chain(self.endpoints.seeds.iter().cloned()).collect();
            let some = members.iter().cycle().skip(3 * round % members.len()).take(3);
            let reads = some.map(|member| async move {
                let mut connection = connect(member, REQUEST_TIMEOUT).await?;
                slots.read(member, &mut connection).await.map_err(translate)
            });
            let _ = first_answer(reads.collect()).await;
            sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Asks all at once, so that a dead server costs nothing. There is always at least one.
async fn first_answer<T>(questions: Vec<impl Future<Output = Result<T>>>) -> Result<T> {
    let first = select_ok(questions.into_iter().map(Box::pin));
    within(REQUEST_TIMEOUT, first).await.map(|(answer, _)| answer)
}

async fn topology_of(seed: &Client) -> Result<Topology> {
    let mut connection = connect(seed, REQUEST_TIMEOUT).await?;
    let slots = SlotMap::default();
    match slots.read(seed, &mut connection).await {
        Ok(()) => Ok(Topology::Cluster(slots)),
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(Topology::Single),
        Err(error) => Err(translate(error)),
    }
}
