use distributelock_core::{Error, ErrorKind};
use redis::RedisError;

/// Sorts the client's errors by what the caller can do about them.
pub(crate) fn translate(error: RedisError) -> Error {
    let text = error.to_string();
    let bad_login = error.kind() == redis::ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"));
    // Inside a script, the server reports a denial as a plain error.
    let denials = ["NOPERM", "NoPerm", "ACL failure", "user executing the script"];
    let (kind, advice) = if bad_login {
        (ErrorKind::Denied, "check `redis.username` and `redis.password`")
    } else if denials.iter().any(|denial| text.contains(denial)) {
        (ErrorKind::Denied, "check the user's ACL")
    } else if error.kind() == redis::ErrorKind::InvalidClientConfig || text.contains("DB index") {
        (ErrorKind::InvalidConfig, "check `redis.url` and `redis.tls`")
    } else {
        (ErrorKind::Unavailable, "check that the server at `redis.url` is up and reachable")
    };
    Error::new(kind, format!("{text}; {advice}")).with_source(error)
}
