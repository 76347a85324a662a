//! The short cuts change nothing that a caller can see: passing a lock between the tasks of one
//! client, and sending requests together.

use super::prelude::*;

cases! {
    Harmless: one_conflict_in_a_batch_spares_its_neighbours;
    Timed: busy_client_cannot_starve_another, each_local_pass_has_its_own_token,
        loss_reaches_every_task_in_the_turn, cut_off_client_stops_passing_the_lock;
}

async fn one_conflict_in_a_batch_spares_its_neighbours(stage: &Stage<'_>) -> Outcome {
    let [holder, client] = stage.clients().await?;
    let _guard = holder.lock_all([stage.named(7), stage.named(20)]).wait(SOON).await?;
    let tries = try_join_all((0..32).map(|n| client.lock(stage.named(n)).try_lock())).await?;
    let refused: Vec<_> = (0..32).filter(|n| tries[*n].is_none()).collect();
    ensure!(refused == [7, 20], "7 and 20 are held, but {refused:?} were refused");
    Ok(())
}

async fn busy_client_cannot_starve_another(stage: &Stage<'_>) -> Outcome {
    if !stage.has_queue() {
        return Err(Failure::inapplicable("without a queue a waiter can starve"));
    }
    let ([busy, other], section) = (stage.clients().await?, Section::default());
    let crowd =
        try_join_all((0..16).map(|_| {
            section.visit_for_ever(Mode::Exclusive, || busy.lock(&stage.name), millis(1))
        }));
    let newcomer = async {
        for _ in 0..5 {
            sleep(millis(30)).await;
            soon("the other client's turn", section.visit(other.lock(&stage.name), millis(1)))
                .await??;
        }
        Ok(())
    };
    tokio::select! {
        failed = crowd => failed.map(drop),
        served = newcomer => served,
    }
}

async fn each_local_pass_has_its_own_token(stage: &Stage<'_>) -> Outcome {
    let ([one, other], section) = (stage.clients().await?, Section::default());
    // More tasks than one turn has passes, and a second client whose tokens must fit in between.
    let clients = std::iter::repeat_n(&one, 600).chain(std::iter::repeat_n(&other, 20));
    let requests: Vec<_> = clients.map(|client| client.lock(&stage.name)).collect();
    try_join_all(requests.into_iter().map(|request| section.visit(request, Duration::ZERO)))
        .await?;
    Ok(())
}

async fn loss_reaches_every_task_in_the_turn(stage: &Stage<'_>) -> Outcome {
    let (client, rival) = (stage.renewing_client().await?, stage.client().await?);
    let section = Section::default();
    let first = stage.take(&client).await?;
    let followers =
        try_join_all((0..5).map(|_| section.visit(client.lock(&stage.name), millis(1))));
    let usurp = async {
        sleep(A_WHILE).await;
        rival.force_release(&stage.name).await?;
        let usurper = stage.take(&rival).await?;
        let give_way = async move { soon("the loss signal", first.lost()).await };
        try_join(give_way, section.stay(Mode::Exclusive, &usurper, client.lease() / 2)).await?;
        Ok(usurper.release().await?)
    };
    try_join(followers, usurp).await?;
    Ok(())
}

async fn cut_off_client_stops_passing_the_lock(stage: &Stage<'_>) -> Outcome {
    let (client, link) = stage.linked_client(SHORT_LEASE).await?;
    let (rival, section) = (stage.client().await?, Section::default());
    let crowd = try_join_all((0..8).map(|_| async {
        // Releases fail once the link is cut, so the guards are just dropped.
        loop {
            let guard = client.lock(&stage.name).await?;
            section.stay(Mode::Exclusive, &guard, millis(2)).await?;
        }
    }));
    let take_over = async {
        sleep(A_WHILE).await;
        link.inject(Fault::Cut);
        section.visit(rival.lock(&stage.name), SHORT_LEASE).await
    };
    tokio::select! {
        failed = crowd => failed.map(|_: Vec<()>| ()),
        outcome = take_over => outcome,
    }
}
