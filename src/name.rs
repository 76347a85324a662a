use std::fmt::Display;

/// The name that `#[lockable]` locks for a `key` and its `fields`.
///
/// The parts are joined by `:`. In a field, `:` and `%` are percent-encoded, so that different
/// fields never give the same name.
///
/// ```
/// use distributelock::lock_name;
///
/// assert_eq!(lock_name("order", &[&42, &"ann"]), "order:42:ann");
/// assert_eq!(lock_name("order", &[&"42:ann"]), "order:42%3Aann");
/// assert_eq!(lock_name("order", &[&"42%3Aann"]), "order:42%253Aann");
/// ```
pub fn lock_name(key: impl Display, fields: &[&dyn Display]) -> String {
    fields.iter().fold(key.to_string(), |name, field| {
        name + ":" + &field.to_string().replace('%', "%25").replace(':', "%3A")
    })
}
