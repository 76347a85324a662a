//! Asking the Sentinels where the primary is.

use std::collections::HashMap;
use std::time::Duration;

use distributelock_core::driver::{REQUEST_TIMEOUT, invalid, within};
use distributelock_core::{Error, ErrorKind, Result};
use futures_util::future::{ready, select_ok};
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::{Client, FromRedisValue, RedisResult, Value};
use tokio::time::sleep;

use crate::endpoint::{Address, connect};
use crate::error::translate;

struct Answer {
    primary: Address,
    /// Rises with every failover that the Sentinel has heard of.
    epoch: u64,
}

/// The newest primary that a majority of `sentinels` know of. One that was cut off during a
/// failover still names the old primary, and may well be the quickest to answer.
pub(super) async fn primary(
    sentinels: &[Client],
    master: &str,
    lease: Duration,
) -> Result<Address> {
    let questions: Vec<_> = sentinels.iter().map(|one| Box::pin(ask(one, master))).collect();
    let (mut newest, others) = within(REQUEST_TIMEOUT, select_ok(questions)).await?;

    // Without a majority, those that do answer must be enough, and in time for a renewal.
    let patience = sleep((lease / 10).min(REQUEST_TIMEOUT / 2));
    let others = FuturesUnordered::from_iter(others).filter_map(|answer| ready(answer.ok()));
    let others: Vec<_> = others.take(sentinels.len() / 2).take_until(patience).collect().await;
    for answer in others {
        if answer.epoch > newest.epoch {
            newest = answer;
        }
    }
    Ok(newest.primary)
}

async fn ask(sentinel: &Client, master: &str) -> Result<Answer> {
    let exchange = async {
        let mut connection = connect(sentinel, REQUEST_TIMEOUT).await?;
        let mut questions = redis::pipe();
        // The first reply has an address too, but that stays the old one until a failover has ended.
        questions.cmd("SENTINEL").arg("MASTER").arg(master);
        questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master);
        let replies = questions.ignore_errors().query_async(&mut connection).await;
        let (state, primary): (Value, RedisResult<Option<Address>>) = replies.map_err(translate)?;
        Ok::<_, Error>((primary.map_err(translate)?, epoch(&state).unwrap_or_default()))
    };
    match exchange.await {
        Ok((Some(primary), epoch)) => Ok(Answer { primary, epoch }),
        Ok((None, _)) => Err(invalid(format!(
            "the Sentinels know no master {master:?}; check `redis.sentinel-master`"
        ))),
        Err(error) if error.kind() == ErrorKind::Denied => Err(Error::new(
            ErrorKind::Denied,
            "a Sentinel refused the login; its own password goes in its URL in `redis.url`",
        )),
        Err(error) => Err(error),
    }
}

/// `None` where the user may not ask for it.
fn epoch(state: &Value) -> Option<u64> {
    HashMap::<String, String>::from_redis_value_ref(state).ok()?.get("config-epoch")?.parse().ok()
}
