//! The kinds of function that the attribute goes on.

use std::{error::Error, fmt::Display, thread};

use async_trait::async_trait;
use distributelock::{Locker, Result, blocking, lockable};

use crate::{AppError, BUSY};

/// Stands for a database transaction, which must end before the lock does.
struct Transaction(distributelock::Held);

impl Drop for Transaction {
    fn drop(&mut self) {
        assert!(self.0.is_held(), "the lock ended before the transaction");
    }
}

struct Till {
    locker: Locker,
    sales: Vec<u32>,
}

impl Till {
    fn new() -> Self {
        Self { locker: Locker::memory(), sales: Vec::new() }
    }

    #[lockable(locker = self.locker, key = "till", held = held)]
    async fn sell(&mut self, price: u32) -> Result<&[u32], AppError> {
        let _transaction = Transaction(held);
        if price == 0 {
            return Err(AppError::Own);
        }
        self.sales.push(price);
        Ok(&self.sales)
    }

    #[lockable(locker = self.locker, key = "till", held = held)]
    fn last_sale(&mut self) -> Result<&mut u32, AppError> {
        let _transaction = Transaction(held);
        self.sales.last_mut().ok_or(AppError::Own)
    }
}

#[async_trait]
trait Audit {
    async fn audit(&mut self, year: u32) -> Result<usize, AppError>;

    #[lockable(locker = locker, key = "audit", fields(2030))]
    #[tracing::instrument(skip_all)]
    async fn provided(&self, locker: &Locker) -> Result<usize, AppError> {
        Ok(locker.status("audit:2030").await?.len())
    }
}

#[async_trait]
impl Audit for Till {
    #[tracing::instrument(skip(self))]
    #[lockable(locker = self.locker, key = "audit", fields(year), held = held)]
    async fn audit(&mut self, year: u32) -> Result<usize, AppError> {
        let _transaction = Transaction(held);
        tokio::task::yield_now().await;
        self.sales.push(year);
        Ok(self.locker.status("audit:2030").await?.len())
    }
}

#[tokio::test]
async fn a_method_borrows_returns_early_and_drops_its_locals_under_the_lock() {
    let mut till = Till::new();
    assert_eq!(till.sell(0).await, Err(AppError::Own));
    assert_eq!(till.sell(5).await, Ok(&[5][..]));
    assert!(till.locker.list().await.unwrap().is_empty());
}

#[tokio::test]
async fn an_async_trait_method_holds_the_lock_while_its_future_runs() {
    let mut till = Till::new();
    let guard = till.locker.lock("audit:2030").await.unwrap();
    assert_eq!(till.audit(2030).await, Err(BUSY));
    guard.release().await.unwrap();
    assert_eq!(till.audit(2030).await, Ok(1));
    assert_eq!(till.sales, [2030]);
    assert_eq!(till.provided(&till.locker).await, Ok(1));
}

#[tokio::test]
async fn a_returned_future_holds_the_lock_while_it_runs() {
    #[lockable(locker = locker, key = "k")]
    #[expect(clippy::manual_async_fn)]
    fn holders(locker: Locker) -> impl Future<Output = Result<usize>> + Send {
        async move { Ok(locker.list().await?.len()) }
    }
    assert_eq!(tokio::spawn(holders(Locker::memory())).await.unwrap().unwrap(), 1);
}

#[tokio::test]
async fn signatures_keep_their_meaning() {
    #[lockable(locker = locker, fields(request, error))]
    #[tracing::instrument(skip_all)]
    async fn show<T: Display + Sync>(
        locker: Locker,
        request: T,
        (error, outcome): (&str, u8),
    ) -> Result<impl Display, Box<dyn Error + Send + Sync>> {
        let count: u8 = error.parse()?;
        Ok(format!("{request} {count} {outcome}"))
    }
    #[lockable(locker = locker)]
    async fn coerce(locker: Locker) -> Result<Box<dyn Display + Send>> {
        Ok(Box::new(7))
    }
    let shown = tokio::spawn(show(Locker::memory(), 'a', ("1", 2))).await.unwrap();
    assert_eq!(shown.unwrap().to_string(), "a 1 2");
    assert_eq!(coerce(Locker::memory()).await.unwrap().to_string(), "7");
}

#[test]
fn an_ordinary_method_takes_an_async_locker() {
    let mut till = Till::new();
    assert_eq!(till.last_sale(), Err(AppError::Own));
    till.sales.push(5);
    assert_eq!(till.last_sale(), Ok(&mut 5));
}

#[test]
fn an_ordinary_function_re_enters_and_excludes_other_threads() {
    #[lockable(locker = locker, key = "k")]
    fn outer(locker: &blocking::Locker) -> Result<[Result<(), AppError>; 2]> {
        let elsewhere = thread::scope(|scope| scope.spawn(|| inner(locker)).join().unwrap());
        Ok([inner(locker), elsewhere])
    }
    #[lockable(locker = locker, key = "k")]
    fn inner(locker: &blocking::Locker) -> Result<(), AppError> {
        Ok(())
    }
    assert_eq!(outer(&Locker::memory().blocking()).unwrap(), [Ok(()), Err(BUSY)]);
}
