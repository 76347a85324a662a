use std::fmt;

use serde::{Serialize, Serializer};

/// How a request shares its name with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Alone.
    Exclusive,
    /// Together with other shared requests.
    Shared,
    /// As one of at most this many permit requests.
    Permits(u32),
}

impl Mode {
    /// The inverse of `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "exclusive" => Some(Self::Exclusive),
            "shared" => Some(Self::Shared),
            _ => text.strip_prefix("permits:")?.parse().ok().map(Self::Permits),
        }
    }
}

/// `exclusive`, `shared` or `permits:4`. Backends store this text.
impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Permits(count) => write!(f, "permits:{count}"),
        }
    }
}

impl Serialize for Mode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
