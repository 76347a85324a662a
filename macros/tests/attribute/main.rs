//! `#[lockable]` on the in-memory driver.

mod names;
mod options;
mod shapes;

use distributelock::{Error, ErrorKind};

/// An application's error type, with no more than the attribute asks for.
#[derive(Debug, PartialEq)]
enum AppError {
    Lock(ErrorKind),
    Own,
}

impl From<Error> for AppError {
    fn from(error: Error) -> Self {
        Self::Lock(error.kind())
    }
}

const BUSY: AppError = AppError::Lock(ErrorKind::Busy);

#[test]
fn mistakes_are_compile_errors_that_point_at_the_users_code() {
    trybuild::TestCases::new().compile_fail("tests/refused/*.rs");
}
