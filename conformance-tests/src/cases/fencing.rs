//! Each exclusive grant carries a greater token than every one before it.

use super::prelude::*;

cases! {
    Harmless: tokens_rise_from_grant_to_grant;
    Timed: tokens_rise_after_expiry, tokens_rise_after_clean_up, token_base_is_added;
}

async fn tokens_rise_from_grant_to_grant(stage: &Stage<'_>) -> Outcome {
    let ([one, other], section) = (stage.clients().await?, Section::default());
    for client in [&one, &one, &other, &one, &other, &other] {
        section.visit(client.lock(&stage.name), Duration::ZERO).await?;
    }
    Ok(())
}

async fn tokens_rise_after_expiry(stage: &Stage<'_>) -> Outcome {
    let (holder, link) = stage.linked_client(SHORT_LEASE).await?;
    let expired = stage.take(&holder).await?;
    link.inject(Fault::Cut);
    let successor = stage.take(&stage.client().await?).await?;
    ensure!(successor.token() > expired.token(), "the successor's token is not greater");
    Ok(())
}

async fn tokens_rise_after_clean_up(stage: &Stage<'_>) -> Outcome {
    let section = Section::default();
    for _ in 0..2 {
        let client = stage.client().await?;
        section.visit(client.lock(&stage.name), Duration::ZERO).await?;
        client.close().await;
        stage.nothing_stored().await?;
    }
    Ok(())
}

async fn token_base_is_added(stage: &Stage<'_>) -> Outcome {
    let token_base = 1 << 62;
    let before = stage.take(&stage.client().await?).await?.token();
    let moved = stage.client_with(Options { token_base, ..leased(LONG_LEASE) }).await?;
    let after = stage.take(&moved).await?.token();
    ensure!(after > token_base + before, "token {after} follows {before} under base {token_base}");
    Ok(())
}
