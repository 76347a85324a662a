//! The cases offered for servers in use keep to their prefix, and clean up even when they fail.

use crate::support::{
    Outcome, block_on,
    flawed::{Flaw, Flawed},
};
use distributelock::{Locker, Options, memory::Store};
use distributelock_conformance::{Suite, harmless_cases, run_harmless};

pub(crate) fn add_tests(suite: Suite) -> Suite {
    suite.test("harmless::keep_to_their_prefix", None, || block_on(keep_to_their_prefix())).test(
        "harmless::clean_up_after_failing",
        None,
        || block_on(clean_up_after_failing()),
    )
}

async fn keep_to_their_prefix() -> Outcome {
    let store = Store::new();
    let client = store.client();
    let connect = move || Locker::new(client.clone(), Options::default());
    // The names that the cases would use without the prefix.
    let bystander = connect().await?.lock_all(["job", "a", "z", "7", ".."]).await?;
    for case in harmless_cases() {
        run_harmless(case, "check:", connect.clone()).await?;
        assert_eq!(store.len(), bystander.tokens().len(), "after {case}");
    }
    assert!(run_harmless("lock_is_renewed", "check:", connect).await.is_err());
    Ok(bystander.release().await?)
}

async fn clean_up_after_failing() -> Outcome {
    let store = Store::new();
    let mut failures = 0;
    for case in harmless_cases() {
        let client = store.client();
        let connect =
            move || Locker::new(Flawed(Flaw::RepeatedToken, client.clone()), Options::default());
        failures += usize::from(run_harmless(case, "check:", connect).await.is_err());
        assert!(store.is_empty(), "{case} left a lock behind");
    }
    assert!(failures > 0);
    Ok(())
}
