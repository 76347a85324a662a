//! Leader election: the holder of a lock leads, and a standby can see who that is.

use std::time::Duration;

use distributelock::{Locker, Options, Result, memory::Store};

const ELECTION: &str = "scheduler.leader";

/// Stands by until elected, then leads. The work is dropped before anyone else can be elected.
async fn campaign(name: &str, locker: &Locker, work: impl Future<Output = ()>) -> Result<()> {
    let holder = locker.status(ELECTION).await?.into_iter().find(|entry| entry.holding);
    if let Some(leader) = holder.and_then(|entry| entry.label) {
        println!("{name} stands by: the leader is {leader}");
    }
    let lead = async |_| {
        println!("{name} leads");
        work.await;
    };
    locker.lock(ELECTION).run(lead).await
}

#[tokio::main]
async fn main() -> Result<()> {
    let store = Store::new(); // Real hosts each call `distributelock::connect`.
    let options = |name: &str| Options {
        label: Some(name.into()),
        lease: Duration::from_secs(2),
        ..Options::default()
    };
    let north_link = store.client();
    let north = north_link.locker(options("north"));
    let south = store.client().locker(options("south"));

    let (cut_off, north_is_cut_off) = tokio::sync::oneshot::channel();
    let north_term = async {
        let work = async {
            north_link.disconnect();
            cut_off.send(()).ok();
            std::future::pending().await
        };
        if let Err(error) = campaign("north", &north, work).await {
            println!("north steps down: {:?}", error.kind());
        }
    };
    let south_term = async {
        north_is_cut_off.await.ok();
        campaign("south", &south, async {}).await
    };
    tokio::join!(north_term, south_term).1
}
