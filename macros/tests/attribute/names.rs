//! Which name a call locks.

use distributelock::{Held, Locker, Result, lockable};

fn name(held: &Held) -> String {
    held.tokens().map(|(name, _)| name).collect()
}

#[tokio::test]
async fn the_key_defaults_to_the_functions_path() {
    assert_eq!(free(&Locker::memory()).await.unwrap(), "attribute::names::free");
    let method = Shop(Locker::memory(), 0u8).open().await.unwrap();
    assert_eq!(method, "attribute::names::Shop::open");
    assert_eq!(Depot::open(&Locker::memory()).await.unwrap(), "attribute::names::Depot::open");
}

#[lockable(locker = locker, held = held)]
async fn free(locker: &Locker) -> Result<String> {
    Ok(name(&held))
}

struct Depot;

impl Depot {
    #[lockable(locker = locker, held = held)]
    async fn open(locker: &Locker) -> Result<String> {
        Ok(name(&held))
    }
}

struct Shop<T>(Locker, T);

impl<T> Shop<T> {
    #[lockable(locker = self.0, held = held)]
    async fn open(&self) -> Result<String> {
        Ok(name(&held))
    }
}

impl Shop<String> {
    #[lockable(locker = self.0, key = self.1, held = held)]
    async fn close(&self) -> Result<String> {
        Ok(name(&held))
    }
}

#[tokio::test]
async fn a_key_expression_is_only_borrowed() {
    assert_eq!(Shop(Locker::memory(), "north".to_owned()).close().await.unwrap(), "north");
}

#[tokio::test]
async fn a_macro_can_supply_the_arguments() {
    macro_rules! job {
        ($key:literal, $wait:literal) => {
            #[lockable(locker = locker, key = $key, wait = $wait, held = held)]
            async fn job(locker: &Locker) -> Result<String> {
                Ok(name(&held))
            }
        };
    }
    job!("nightly", "1s");
    assert_eq!(job(&Locker::memory()).await.unwrap(), "nightly");
}

#[tokio::test]
async fn fields_are_expressions_over_arguments_that_the_body_still_owns() {
    struct Product {
        maker: (u32, String),
    }
    const KEY: &str = "order";

    #[lockable(locker = locker, key = KEY, fields(product.maker.1, user.len() + 1), held = held)]
    async fn order(locker: Locker, product: Product, user: String) -> Result<(String, String)> {
        drop((locker, product));
        Ok((name(&held), user))
    }
    let product = Product { maker: (7, "acme".into()) };
    let ordered = order(Locker::memory(), product, "ann".into()).await.unwrap();
    assert_eq!(ordered, ("order:acme:4".into(), "ann".into()));
}

#[tokio::test]
async fn different_fields_never_give_one_name() {
    #[lockable(locker = locker, key = "k", fields(a, b), held = held)]
    async fn pair(locker: &Locker, a: &str, b: &str) -> Result<String> {
        Ok(name(&held))
    }
    let locker = Locker::memory();
    let parts = ["", "a", "_", ":", "a:", ":a", "a_", "_a", "%3A", "%"];
    let mut names = std::collections::HashSet::new();
    for a in parts {
        for b in parts {
            assert!(names.insert(pair(&locker, a, b).await.unwrap()), "{a:?}, {b:?}");
        }
    }
}
