//! `shared()`: readers together, writers alone, and neither starves the other.

use super::prelude::*;

cases! {
    Timed: readers_share_and_keep_writers_out, readers_behind_a_writer_enter_together,
        waiting_writer_bars_later_readers, writer_that_gives_up_admits_readers,
        writer_gets_through_a_stream_of_readers, kinds_never_mix;
}

async fn readers_share_and_keep_writers_out(stage: &Stage<'_>) -> Outcome {
    stage.require(Request::shared).await?;
    let (one, [other, writer]) = (stage.renewing_client().await?, stage.clients().await?);
    let read = |client: &Locker| client.lock(&stage.name).shared().wait(Duration::ZERO);
    let readers = [read(&other).await?, read(&one).await?, read(&one).await?];
    sleep(one.lease() * 3 / 2).await;
    for reader in readers {
        ensure!(stage.refuses(&writer).await?, "a writer entered beside a reader");
        reader.release().await?;
    }
    let _guard = stage.take(&writer).await?;
    ensure_error!(read(&one).await, Busy);
    Ok(())
}

async fn readers_behind_a_writer_enter_together(stage: &Stage<'_>) -> Outcome {
    stage.require(Request::shared).await?;
    let [writer, one, other] = stage.clients().await?;
    let guard = stage.take(&writer).await?;
    let mut readers = Vec::new();
    for client in [&one, &other, &one] {
        readers.push(stage.enqueue(&writer, client.lock(&stage.name).shared()).await?);
    }
    guard.release().await?;
    try_join_all(readers.into_iter().map(Waiter::granted)).await?;
    Ok(())
}

/// A reader that holds, a writer waiting behind it, and a reader waiting behind the writer.
async fn reader_writer_reader(stage: &Stage<'_>) -> Outcome<(Guard, Waiter, Waiter)> {
    stage.require(Request::shared).await?;
    let [early, writer, late] = stage.clients().await?;
    let holder = early.lock(&stage.name).shared().await?;
    let writer = stage.enqueue(&early, writer.lock(&stage.name)).await?;
    let late = stage.enqueue(&early, late.lock(&stage.name).shared()).await?;
    ensure!(late.keeps_waiting().await, "a reader passed a waiting writer");
    Ok((holder, writer, late))
}

async fn waiting_writer_bars_later_readers(stage: &Stage<'_>) -> Outcome {
    let (holder, writer, late) = reader_writer_reader(stage).await?;
    holder.release().await?;
    let writer = writer.granted().await?;
    ensure!(late.keeps_waiting().await, "a reader entered beside a writer");
    writer.release().await?;
    Ok(late.granted().await?.release().await?)
}

async fn writer_that_gives_up_admits_readers(stage: &Stage<'_>) -> Outcome {
    let (_holder, writer, late) = reader_writer_reader(stage).await?;
    drop(writer);
    Ok(late.granted().await?.release().await?)
}

async fn writer_gets_through_a_stream_of_readers(stage: &Stage<'_>) -> Outcome {
    stage.require(Request::shared).await?;
    let ([reader, writer], section) = (stage.clients().await?, Section::default());
    // Stays of different lengths overlap, so there is never a moment without a reader.
    let readers = try_join_all([31, 47, 59].map(|dwell| {
        section.visit_for_ever(Mode::Shared, || reader.lock(&stage.name), millis(dwell))
    }));
    let write = async {
        sleep(A_WHILE).await;
        soon("the writer", section.visit(writer.lock(&stage.name), millis(50))).await?
    };
    tokio::select! {
        failed = readers => failed.map(drop),
        written = write => written,
    }
}

async fn kinds_never_mix(stage: &Stage<'_>) -> Outcome {
    stage.require(Request::shared).await?;
    let (clients, section) = (stage.clients::<3>().await?, Section::default());
    let modes = [Mode::Shared, Mode::Shared, Mode::Exclusive, Mode::Permits(2), Mode::Permits(2)];
    try_join_all((0..45).map(|turn| {
        let request = clients[turn % clients.len()].lock(&stage.name);
        section.visit_as(modes[turn % modes.len()], request, millis(5))
    }))
    .await?;
    Ok(())
}
