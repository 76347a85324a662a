//! Stock in SQLite that rejects the late write of a holder that froze.
//!
//! No lock can stop a process that was paused past its lease. The store can: this is the
//! version-column technique, with the lock's fencing token as the version.
//!
//! `cargo run --example fenced_stock --features sqlite`

use anyhow::Result;
use distributelock::{Options, memory::Store};
use rusqlite::Connection;

/// Raises the fence while reading, so that no earlier holder can write between this read and the
/// write that follows it.
fn read(db: &Connection, token: i64) -> rusqlite::Result<i64> {
    let sql = "UPDATE stock SET fence = ?1 WHERE item = 42 AND fence <= ?1 RETURNING count";
    db.query_row(sql, [token], |row| row.get(0))
}

fn write(db: &Connection, token: i64, count: i64) -> rusqlite::Result<&'static str> {
    let sql = "UPDATE stock SET count = ?2, fence = ?1 WHERE item = 42 AND fence <= ?1";
    Ok(if db.execute(sql, [token, count])? == 1 { "accepted" } else { "rejected" })
}

#[tokio::main]
async fn main() -> Result<()> {
    let db = Connection::open_in_memory()?;
    db.execute_batch(
        "CREATE TABLE stock (item INTEGER PRIMARY KEY, count INTEGER, fence INTEGER);
         INSERT INTO stock VALUES (42, 10, 0);",
    )?;
    let store = Store::new();
    let first_host = store.client().locker(Options::default());
    let second_host = store.client().locker(Options::default());

    let frozen = first_host.lock("stock:42").await?;
    let stale_count = read(&db, frozen.token())?;
    store.expire("stock:42"); // What the server does when a holder freezes past its lease.

    let successor = second_host.lock("stock:42").await?;
    let count = read(&db, successor.token())?;
    println!("the successor sells 3: {}", write(&db, successor.token(), count - 3)?);

    println!("the frozen holder sells 1: {}", write(&db, frozen.token(), stale_count - 1)?);
    println!("in stock: {}", read(&db, successor.token())?);
    Ok(())
}
