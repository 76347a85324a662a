use std::error::Error as _;

use distributelock_core::{Error, ErrorKind};
use etcd_client::Error as EtcdError;

/// Sorts the client's errors by what the caller can do about them. The server's status codes are
/// too coarse for that, and its messages are part of its API.
pub(crate) fn translate(error: EtcdError) -> Error {
    let text = match &error {
        EtcdError::GRpcStatus(status) => {
            let causes = std::iter::successors(status.source(), |&cause| cause.source());
            causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
        }
        error => error.to_string(),
    };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let (kind, advice) = if says(&["lease not found"]) {
        (ErrorKind::Lost, "the session has ended")
    } else if says(&["authentication failed", "user name is empty", "permission denied"]) {
        (
            ErrorKind::Denied,
            "check `etcd.username`, `etcd.password` and the user's rights on `etcd.root`",
        )
    } else if says(&["authentication is not enabled"]) {
        (ErrorKind::InvalidConfig, "remove `etcd.username` and `etcd.password`")
    } else if matches!(
        error,
        EtcdError::InvalidArgs(_) | EtcdError::InvalidUri(_) | EtcdError::TransportError(_)
    ) {
        (ErrorKind::InvalidConfig, "check `etcd.endpoints` and `etcd.tls`")
    } else {
        (ErrorKind::Unavailable, "check that the members in `etcd.endpoints` are up and reachable")
    };
    Error::new(kind, format!("{text}; {advice}")).with_source(error)
}

/// Whether the cluster is full or overloaded: gRPC's `RESOURCE_EXHAUSTED`.
pub(crate) fn is_exhausted(error: &EtcdError) -> bool {
    matches!(error, EtcdError::GRpcStatus(status) if i32::from(status.code()) == 8)
}
