//! What the settings of every driver share: secrets, TLS files and the reading of values.

mod lenient;
mod secret;
mod tls;

pub use lenient::{FromText, choice, comma_separated, lenient};
pub use secret::{Secret, login, password};
pub use tls::{NEEDS_TLS, Pem, TlsSettings};
