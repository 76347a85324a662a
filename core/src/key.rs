use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Serialize, Serializer};

use crate::{Error, ErrorKind, Result};

/// A lock's name: any non-empty text of at most [`MAX_LEN`](Self::MAX_LEN) bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

impl Key {
    /// The longest name, in bytes of UTF-8.
    pub const MAX_LEN: usize = 1024;

    /// Checks a name.
    ///
    /// # Errors
    ///
    /// `InvalidKey` if the name is empty or too long.
    pub fn new(name: &str) -> Result<Self> {
        let fault = match name.len() {
            0 => "the lock name is empty".to_owned(),
            1..=Self::MAX_LEN => return Ok(Self(name.into())),
            len => format!(
                "the lock name is too long: {len} bytes, and the limit is {}",
                Self::MAX_LEN
            ),
        };
        Err(Error::new(ErrorKind::InvalidKey, fault))
    }

    /// The name as it was given.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name as backends store it: one path segment, with no Redis hash tag in it.
    ///
    /// As little as possible is percent-encoded, so that other languages' clients, which encode
    /// nothing, share locks with this one.
    pub fn segment(&self) -> Cow<'_, str> {
        if self.0.bytes().all(|byte| byte == b'.') {
            return utf8_percent_encode(&self.0, NON_ALPHANUMERIC).into();
        }
        if !self.0.contains(needs_encoding) {
            return Cow::Borrowed(&self.0);
        }
        let mut segment = String::new();
        for letter in self.0.chars() {
            if needs_encoding(letter) {
                let mut bytes = [0; 4];
                segment
                    .extend(utf8_percent_encode(letter.encode_utf8(&mut bytes), NON_ALPHANUMERIC));
            } else {
                segment.push(letter);
            }
        }
        Cow::Owned(segment)
    }

    /// The name that is stored as `segment`, if there is one.
    pub fn from_segment(segment: &str) -> Option<Self> {
        let key = Self::new(&percent_decode_str(segment).decode_utf8().ok()?).ok()?;
        (key.segment() == segment).then_some(key)
    }
}

/// The two ranges are those that ZooKeeper refuses in a path.
fn needs_encoding(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '%' | '/' | '{' | '}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_are_the_stored_format() {
        for (name, segment) in [
            ("stock:42_a.b-C", "stock:42_a.b-C"),
            ("ann@example.com 订单", "ann@example.com 订单"),
            ("a/b", "a%2Fb"),
            ("a%2Fb", "a%252Fb"),
            ("..", "%2E%2E"),
            ("{x}\n", "%7Bx%7D%0A"),
            ("🔒", "%F0%9F%94%92"),
        ] {
            let key = Key::new(name).unwrap();
            assert_eq!(key.segment(), segment);
            assert_eq!(Key::from_segment(segment), Some(key));
        }
    }

    #[test]
    fn a_segment_that_no_name_gives_is_not_a_lock() {
        for segment in ["", "a/b", "{x}:queue", "%41", "%FF"] {
            assert_eq!(Key::from_segment(segment), None, "{segment}");
        }
    }
}
