//! `lock_all`: all of the names or none.

use super::prelude::*;

cases! {
    Harmless: several_names_get_a_token_each, opposite_orders_do_not_deadlock;
    Timed: one_busy_name_leaves_none_held, cancelling_half_way_leaves_none_held,
        losing_one_name_loses_all;
}

/// The stage's own name, between two that sort before and after it.
fn three_names(stage: &Stage<'_>) -> [String; 3] {
    [stage.named("a"), stage.name.clone(), stage.named("z")]
}

async fn several_names_get_a_token_each(stage: &Stage<'_>) -> Outcome {
    let [holder, rival] = stage.clients().await?;
    let [a, b, c] = &three_names(stage);
    let guard = holder.lock_all([c, a, b, a]).wait(SOON).await?;
    let names: Vec<_> = guard.tokens().map(|(name, _)| name).collect();
    ensure!(names == [a, b, c], "the tokens are for {names:?}");
    for name in [a, b, c] {
        ensure!(rival.try_lock(name).await?.is_none(), "{name:?} is not held");
    }
    let before: Vec<_> = guard.tokens().map(|(_, token)| token).collect();
    guard.release().await?;
    let next = rival.lock_all([a, b, c]).wait(SOON).await?;
    ensure!(next.tokens().zip(before).all(|((_, new), old)| new > old), "a token did not rise");
    Ok(())
}

async fn opposite_orders_do_not_deadlock(stage: &Stage<'_>) -> Outcome {
    let ([one, other], section) = (stage.clients().await?, Section::default());
    let [a, _, z] = &three_names(stage);
    for _ in 0..8 {
        let forward = section.visit(one.lock_all([a, z]), millis(1));
        let backward = section.visit(other.lock_all([z, a]), millis(1));
        soon("both orders", try_join(forward, backward)).await??;
    }
    Ok(())
}

async fn one_busy_name_leaves_none_held(stage: &Stage<'_>) -> Outcome {
    let [holder, client] = stage.clients().await?;
    let _guard = stage.take(&holder).await?;
    ensure_error!(client.lock_all(three_names(stage)).wait(A_WHILE).await, Busy);
    only_one_entry_is_left(&holder).await
}

async fn cancelling_half_way_leaves_none_held(stage: &Stage<'_>) -> Outcome {
    let [holder, client] = stage.clients().await?;
    let _guard = stage.take(&holder).await?;
    drop(stage.enqueue(&holder, client.lock_all(three_names(stage))).await?);
    only_one_entry_is_left(&holder).await
}

async fn only_one_entry_is_left(observer: &Locker) -> Outcome {
    settles_at(1, "holders and waiters", || async { Ok(observer.list().await?.len()) }).await
}

async fn losing_one_name_loses_all(stage: &Stage<'_>) -> Outcome {
    let (holder, operator) = (stage.renewing_client().await?, stage.client().await?);
    let guard = holder.lock_all(three_names(stage)).await?;
    operator.force_release(&stage.name).await?;
    soon("the loss signal", guard.lost()).await?;
    ensure!(!guard.is_held(), "a lost guard says that it is held");
    ensure_error!(guard.release().await, Lost);
    Ok(operator.lock_all(three_names(stage)).wait(SOON).await?.release().await?)
}
