//! Makes the Rust snippets of the manual doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {
        $(#[doc = include_str!($path)] mod $name {})+
    };
}

pages! {
    attribute: "../docs/attribute.md",
    cli: "../docs/cli.md",
    file: "../docs/file.md",
    migrating: "../docs/migrating.md",
    settings: "../docs/settings.md",
}
