//! How a case ends when it does not pass. Cases return this instead of panicking, so that a
//! program can run them and print its own report.

use std::{fmt, panic::Location};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// Why a case did not pass. Any error converts into it with `?`.
#[derive(Debug)]
pub struct Failure {
    reason: String,
    /// Where the case failed; `None` if it does not apply.
    location: Option<&'static Location<'static>>,
}

impl Failure {
    /// The driver misbehaved, or the case could not be set up.
    #[track_caller]
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), location: Some(Location::caller()) }
    }

    /// The case cannot be run on this backend.
    pub fn inapplicable(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), location: None }
    }

    /// Whether the case could not be run at all, which says nothing against the driver.
    pub fn is_inapplicable(&self) -> bool {
        self.location.is_none()
    }
}

/// The alternate form, `{:#}`, adds the line of the case that failed.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location {
            Some(location) if f.alternate() => write!(f, "{} (at {location})", self.reason),
            _ => f.write_str(&self.reason),
        }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}

/// `assert!` that returns a [`Failure`].
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Failure::new(format!($($reason)+)));
        }
    };
}

/// Fails the case unless `$result` is an error of the named kind, which it evaluates to.
macro_rules! ensure_error {
    ($result:expr, $kind:ident) => {
        match $result.err() {
            Some(error) if error.kind() == distributelock_core::ErrorKind::$kind => error,
            other => {
                let got = other.map_or("success".into(), |e| format!("{:?}: {e}", e.kind()));
                let expected = stringify!($kind);
                return Err($crate::Failure::new(format!("expected {expected}, got {got}")));
            }
        }
    };
}
