use distributelock_core::{Error, ErrorKind};
use zookeeper_client::Error as ZkError;

/// Sorts the client's errors by what the caller can do about them.
pub(crate) fn translate(error: impl Into<ZkError>) -> Error {
    let error = error.into();
    let (kind, advice) = match error {
        ZkError::SessionExpired | ZkError::ClientClosed => {
            (ErrorKind::Lost, "the session has ended")
        }
        ZkError::NoAuth | ZkError::AuthFailed | ZkError::InvalidAcl => (
            ErrorKind::Denied,
            "check `zookeeper.username`, `zookeeper.password` and the ACL of `zookeeper.root`",
        ),
        ZkError::BadArguments(_) => {
            (ErrorKind::InvalidConfig, "check `zookeeper.connect-string` and `zookeeper.root`")
        }
        ZkError::Unimplemented => (ErrorKind::Unsupported, "ZooKeeper 3.6 or later is needed"),
        _ => (
            ErrorKind::Unavailable,
            "check that the servers in `zookeeper.connect-string` are up and reachable",
        ),
    };
    Error::new(kind, format!("{error}; {advice}")).with_source(error)
}
