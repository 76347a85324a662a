use distributelock::{Locker, Result, lockable};

struct Product {
    id: u32,
}

struct OwnError;

#[lockable(locker = locker, fields(product.code))]
async fn no_such_field(locker: Locker, product: Product) -> Result<u32> {
    Ok(product.id)
}

#[lockable(locker = locker, fields(product))]
async fn not_display(locker: Locker, product: Product) -> Result<u32> {
    Ok(product.id)
}

#[lockable(locker = locker)]
async fn not_a_result(locker: Locker) -> u32 {
    7
}

#[lockable(locker = locker)]
async fn no_conversion(locker: Locker) -> Result<u32, OwnError> {
    Err(OwnError)
}

fn main() {}
