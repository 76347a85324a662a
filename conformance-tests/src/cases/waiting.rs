//! Waiters are woken, keep their places, and never enter early.

use super::prelude::*;

cases! {
    Harmless: release_wakes_a_waiter;
    Timed: waiter_keeps_its_place_for_ten_leases, fair_requests_enter_in_arrival_order,
        fair_requests_sent_together_keep_their_order,
        dead_waiters_cost_one_lease, expired_waiter_queues_again, missed_hand_over_is_not_a_grant,
        racing_release_is_noticed, release_during_a_reconnect_is_noticed,
        waiter_that_gives_up_lets_nobody_in;
}

async fn release_wakes_a_waiter(stage: &Stage<'_>) -> Outcome {
    let [holder, rival] = stage.clients().await?;
    let guard = stage.take(&holder).await?;
    let waiter = stage.enqueue(&holder, rival.lock(&stage.name)).await?;
    ensure!(waiter.keeps_waiting().await, "the waiter did not wait for the holder");
    guard.release().await?;
    Ok(waiter.granted().await?.release().await?)
}

async fn waiter_keeps_its_place_for_ten_leases(stage: &Stage<'_>) -> Outcome {
    stage.require(Request::fair).await?;
    let ([holder, second], first) =
        (stage.clients().await?, stage.client_with(leased(SHORT_LEASE)).await?);
    let guard = stage.take(&holder).await?;
    // Only the first has a short lease, so if it ever queued again it would be last.
    let ahead = stage.enqueue(&holder, first.lock(&stage.name).fair()).await?;
    let behind = stage.enqueue(&holder, second.lock(&stage.name).fair()).await?;
    sleep(first.lease() * 10).await;
    guard.release().await?;
    ahead.granted().await?.release().await?;
    Ok(behind.granted().await?.release().await?)
}

async fn fair_requests_enter_in_arrival_order(stage: &Stage<'_>) -> Outcome {
    stage.require(Request::fair).await?;
    let [holder, one, other] = stage.clients().await?;
    let guard = stage.take(&holder).await?;
    let mut waiters = Vec::new();
    for client in [&one, &other, &one, &one, &holder, &other, &one, &other] {
        waiters.push(stage.enqueue(&holder, client.lock(&stage.name).fair()).await?);
    }
    guard.release().await?;
    // One that entered out of turn would keep the lock, and so time out the one awaited here.
    for waiter in waiters {
        waiter.granted().await?.release().await?;
    }
    Ok(())
}

/// With no pause between them they may share a batch, which must not shuffle them.
async fn fair_requests_sent_together_keep_their_order(stage: &Stage<'_>) -> Outcome {
    stage.require(Request::fair).await?;
    let (client, order) = (stage.client().await?, &parking_lot::Mutex::new(Vec::new()));
    try_join_all((0..12).map(|turn| {
        let request = client.lock(&stage.name).fair().wait(SOON);
        let request = if turn == 5 { request.shared() } else { request };
        request.run(move |_| async move { order.lock().push(turn) })
    }))
    .await?;
    let order = order.lock();
    ensure!(order.is_sorted(), "they entered in the order {order:?}");
    Ok(())
}

async fn dead_waiters_cost_one_lease(stage: &Stage<'_>) -> Outcome {
    let link = stage.link().await?;
    let [holder, survivor] = stage.clients().await?;
    let guard = stage.take(&holder).await?;
    let mut dead = Vec::new();
    for _ in 0..10 {
        let client = stage.keep(link.locker(leased(SHORT_LEASE)).await?);
        dead.push(stage.enqueue(&holder, client.lock(&stage.name)).await?);
    }
    let waiter = stage.enqueue(&holder, survivor.lock(&stage.name)).await?;
    link.inject(Fault::Cut);
    guard.release().await?;
    // `SOON` is five leases: half of what a lease for each would take.
    Ok(waiter.granted().await?.release().await?)
}

async fn expired_waiter_queues_again(stage: &Stage<'_>) -> Outcome {
    waiter_is_cut_off(stage, SHORT_LEASE * 2).await
}

async fn missed_hand_over_is_not_a_grant(stage: &Stage<'_>) -> Outcome {
    waiter_is_cut_off(stage, Duration::ZERO).await
}

/// The holder leaves `after` the first waiter was cut off, and a third client takes over.
async fn waiter_is_cut_off(stage: &Stage<'_>, after: Duration) -> Outcome {
    let (client, link) = stage.linked_client(SHORT_LEASE).await?;
    let [holder, third] = stage.clients().await?;
    let guard = stage.take(&holder).await?;
    let waiter = stage.enqueue(&holder, client.lock(&stage.name)).await?;
    link.inject(Fault::Cut);
    sleep(after).await;
    guard.release().await?;
    let successor = stage.take(&third).await?;

    link.inject(Fault::Heal);
    sleep(client.lease()).await;
    ensure!(waiter.keeps_waiting().await, "a waiter whose lease ran out stopped waiting");
    successor.release().await?;
    Ok(waiter.granted().await?.release().await?)
}

async fn racing_release_is_noticed(stage: &Stage<'_>) -> Outcome {
    let [holder, rival] = stage.clients().await?;
    let mut hand_overs = Vec::new();
    for round in 0..40 {
        let guard = stage.take(&holder).await?;
        let waiter = Waiter(spawn(rival.lock(&stage.name)));
        tokio::task::yield_now().await;
        std::thread::sleep(Duration::from_micros(round * 50));
        hand_overs.push(hand_over(guard, waiter).await?);
    }
    mostly_prompt(&hand_overs)
}

async fn release_during_a_reconnect_is_noticed(stage: &Stage<'_>) -> Outcome {
    let (rival, link) = stage.linked_client(LONG_LEASE).await?;
    let holder = stage.client().await?;
    let mut hand_overs = Vec::new();
    for _ in 0..6 {
        let guard = stage.take(&holder).await?;
        let waiter = stage.enqueue(&holder, rival.lock(&stage.name)).await?;
        sleep(millis(50)).await;
        link.inject(Fault::Reset);
        hand_overs.push(hand_over(guard, waiter).await?);
    }
    mostly_prompt(&hand_overs)
}

async fn hand_over(guard: Guard, waiter: Waiter) -> Outcome<Duration> {
    guard.release().await?;
    let released = Instant::now();
    let _guard = waiter.granted().await?;
    Ok(released.elapsed())
}

/// A loaded machine may hold up a hand-over or two. More than that were left to polling.
fn mostly_prompt(hand_overs: &[Duration]) -> Outcome {
    let slow: Vec<_> = hand_overs.iter().filter(|took| **took >= secs(1)).collect();
    ensure!(slow.len() <= 2, "of {} hand-overs, some took {slow:?}", hand_overs.len());
    Ok(())
}

async fn waiter_that_gives_up_lets_nobody_in(stage: &Stage<'_>) -> Outcome {
    let [holder, first, middle, last] = stage.clients().await?;
    let guard = stage.take(&holder).await?;
    let first = stage.enqueue(&holder, first.lock(&stage.name)).await?;
    let middle = stage.enqueue(&holder, middle.lock(&stage.name)).await?;
    let last = stage.enqueue(&holder, last.lock(&stage.name)).await?;
    for quitter in [middle, first] {
        drop(quitter);
        ensure!(last.keeps_waiting().await, "a waiter entered when one ahead of it gave up");
    }
    guard.release().await?;
    Ok(last.granted().await?.release().await?)
}
