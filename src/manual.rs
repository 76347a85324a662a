//! Makes the Rust snippets of the manual doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {
        $(#[doc = include_str!($path)] mod $name {})+
    };
}

pages! {
    readme: "../README.md",
    architecture: "../docs/architecture.md",
    attribute: "../docs/attribute.md",
    cli: "../docs/cli.md",
    etcd: "../docs/etcd.md",
    file: "../docs/file.md",
    guarantees: "../docs/guarantees.md",
    migrating: "../docs/migrating.md",
    observability: "../docs/observability.md",
    performance: "../docs/performance.md",
    redis: "../docs/redis.md",
    semantics: "../docs/semantics.md",
    settings: "../docs/settings.md",
    switching: "../docs/switching.md",
    zookeeper: "../docs/zookeeper.md",
}
