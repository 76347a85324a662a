//! Reading who holds and who waits.

use std::collections::BTreeSet;

use distributelock_core::driver::{Note, Order, REQUEST_TIMEOUT, Record, unavailable, within};
use distributelock_core::{Key, Result};
use redis::{FromRedisValue, Value};

use crate::error::translate;
use crate::link::Open;
use crate::servers::Servers;

/// The values of a lock key whose holders are in the queue.
const MARKERS: [&[u8]; 2] = [b"dl1 shared", b"dl1 permits"];

/// Every name that has a holder or a waiter.
pub(crate) async fn names(servers: &Servers) -> Result<BTreeSet<Key>> {
    let mut names = BTreeSet::new();
    for node in servers.nodes() {
        let mut connection = Open::new(servers, &node, REQUEST_TIMEOUT).await?.connection;
        let mut cursor = 0_u64;
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(servers.layout.pattern()).arg("COUNT").arg(1000);
            let page = async { scan.query_async(&mut connection).await.map_err(translate) };
            let keys: Vec<Vec<u8>>;
            (cursor, keys) = within(REQUEST_TIMEOUT, page).await?;
            names.extend(
                keys.iter().filter_map(|key| servers.layout.name_of(str::from_utf8(key).ok()?)),
            );
            if cursor == 0 {
                break;
            }
        }
    }
    Ok(names)
}

/// Reads the reply to `inspect`.
pub(crate) fn records(key: &Key, reply: Value) -> Result<Vec<Record>> {
    type Reply = (Option<Vec<u8>>, Vec<(Vec<u8>, f64)>);
    let (value, mut queue) = Reply::from_redis_value(reply)
        .map_err(|_| unavailable("the server's reply is not the script's"))?;
    let alone = value.filter(|value| !MARKERS.contains(&value.as_slice())).map(|value| {
        let (order, note) = exclusive_holder(&value).unzip();
        Record { key: key.clone(), holding: true, order, note, id: value }
    });
    queue.sort_by(|(_, a), (_, b)| a.abs().total_cmp(&b.abs()));
    let queued = queue.into_iter().map(|(record, score)| Record {
        key: key.clone(),
        holding: score < 0.0,
        order: Some(score.abs() as Order),
        note: Note::from_record(&record),
        id: record,
    });
    Ok(alone.into_iter().chain(queued).collect())
}

/// Reads `<order> <record>`. `None` for another library's lock.
fn exclusive_holder(value: &[u8]) -> Option<(Order, Note)> {
    let (order, record) = str::from_utf8(value).ok()?.split_once(' ')?;
    Some((order.parse().ok()?, Note::from_record(record.as_bytes())?))
}
