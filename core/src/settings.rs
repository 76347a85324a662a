//! What the settings of every driver share: secrets, TLS files and the reading of values.

mod lenient;
mod secret;
mod tls;

pub use lenient::{FromText, choice, comma_separated, lenient};
pub use secret::{Secret, password};
pub use tls::{Pem, TlsSettings};
