use distributelock::lockable;

#[lockable(key = "k")]
async fn no_locker() {}

#[lockable(locker = locker, timeout = "1s")]
async fn unknown_argument() {}

#[lockable(locker = locker, fair, fair)]
async fn twice() {}

#[lockable(locker = locker, key = "")]
async fn empty_key() {}

#[lockable(locker = locker, wait = "soon")]
async fn not_a_duration() {}

#[lockable(locker = locker, wait = 5)]
async fn no_unit() {}

#[lockable(locker = locker, max_hold = "forever")]
async fn only_a_wait_is_forever() {}

#[lockable(locker = locker, permits = 0)]
async fn no_permits() {}

#[lockable(locker = locker, shared, permits = 2)]
async fn shared_permits() {}

#[lockable(locker = locker, min_hold = "2m", max_hold = "1m")]
async fn crossed_holds() {}

#[lockable(locker = locker)]
async fn no_result() {}

#[lockable(locker = locker)]
struct NotAFunction;

fn main() {}
