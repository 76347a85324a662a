//! Sells limited stock from several processes, without a lock and then with one.
//!
//! `cargo run --example oversell` needs no server. To use one of `docker-compose.yml`, change
//! only the type:
//!
//! ```sh
//! DISTRIBUTELOCK_TYPE=redis cargo run --example oversell
//! DISTRIBUTELOCK_TYPE=zookeeper cargo run --example oversell
//! DISTRIBUTELOCK_TYPE=etcd cargo run --example oversell --features etcd
//! ```
//!
//! A Redis server that has only just started grants nothing for one lease, 10 s by default.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    time::Duration,
};

use anyhow::{Result, ensure};
use distributelock::{Backend, Locker, Settings};
use tokio::task::JoinSet;

const STOCK: u32 = 20;
const CUSTOMERS: u32 = 100;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match &env::args().collect::<Vec<_>>()[1..] {
        [shop, mode, customers] => serve(shop.into(), mode == "locked", customers.parse()?).await,
        _ => compare().await,
    }
}

async fn compare() -> Result<()> {
    let shop = tempfile::tempdir()?;
    let backend = connect(shop.path()).await?.backend();
    let processes = if backend == "memory" { 1 } else { 4 };
    println!("{STOCK} in stock, {CUSTOMERS} customers, {processes} processes, locks on {backend}");
    println!("without the lock: sold {}", sale(shop.path(), "unlocked", processes)?);
    let sold = sale(shop.path(), "locked", processes)?;
    println!("with the lock:    sold {sold}");
    ensure!(sold == STOCK, "the lock did not protect the stock");
    Ok(())
}

/// Fills the stock, starts this program again for each process, and adds up what they sold.
fn sale(shop: &Path, mode: &str, processes: u32) -> Result<u32> {
    write_stock(shop, STOCK)?;
    let mut command = Command::new(env::current_exe()?);
    let customers = (CUSTOMERS / processes).to_string();
    command.arg(shop).args([mode, &customers]).stdout(Stdio::piped());
    let children: Vec<_> = (0..processes).map(|_| command.spawn()).collect();
    let mut sold = 0;
    for child in children {
        let output = child?.wait_with_output()?;
        ensure!(output.status.success(), "a buying process failed");
        sold += str::from_utf8(&output.stdout)?.trim().parse::<u32>()?;
    }
    Ok(sold)
}

/// One process: serves its customers all at once, and prints how many it sold to.
async fn serve(shop: PathBuf, locked: bool, customers: u32) -> Result<()> {
    let locker = connect(&shop).await?;
    let mut purchases = JoinSet::new();
    for _ in 0..customers {
        let (locker, shop) = (locker.clone(), shop.clone());
        purchases.spawn(async move {
            if locked {
                locker.lock("oversell:stock").run(async |_| buy(&shop).await).await?
            } else {
                buy(&shop).await
            }
        });
    }
    let sold: Result<u32> = purchases.join_all().await.into_iter().sum();
    println!("{}", sold?);
    Ok(())
}

/// Reads, checks and writes: correct only while nobody else does the same.
async fn buy(shop: &Path) -> Result<u32> {
    let left: u32 = fs::read_to_string(shop.join("stock"))?.parse()?;
    if left == 0 {
        return Ok(0);
    }
    tokio::time::sleep(Duration::from_millis(10)).await; // Take the payment.
    write_stock(shop, left - 1)?;
    Ok(1)
}

/// Replaces the file in one step, so that a reader never finds it half written.
fn write_stock(shop: &Path, left: u32) -> Result<()> {
    let draft = shop.join(process::id().to_string());
    fs::write(&draft, left.to_string())?;
    Ok(fs::rename(draft, shop.join("stock"))?)
}

/// Connects as the settings say. What they leave out is on this machine.
async fn connect(shop: &Path) -> Result<Locker> {
    let mut settings = Settings::load()?;
    match settings.backend.get_or_insert(Backend::File) {
        Backend::File if settings.file.dir.as_os_str().is_empty() => {
            settings.file.dir = shop.join("locks");
        }
        Backend::Redis if settings.redis.url.is_empty() => {
            settings.redis.url = vec!["redis://127.0.0.1:6379".into()];
        }
        Backend::ZooKeeper if settings.zookeeper.connect_string.is_empty() => {
            settings.zookeeper.connect_string = "127.0.0.1:2181".into();
        }
        #[cfg(feature = "etcd")]
        Backend::Etcd if settings.etcd.endpoints.is_empty() => {
            settings.etcd.endpoints = vec!["http://127.0.0.1:2379".into()];
        }
        _ => {}
    }
    Ok(distributelock::connect(&settings).await?)
}
