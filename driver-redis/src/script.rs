//! The Rust side of `lua/batch.lua`.

use std::sync::LazyLock;
use std::time::Duration;

use distributelock_core::driver::Order;
use redis::cluster_routing::Slot;
use redis::{Cmd, Script};

use crate::servers::Servers;

pub(crate) static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let queue_verbs = concat!(include_str!("lua/queue.lua"), include_str!("lua/verbs.lua"));
    include_str!("lua/batch.lua").replace("--[[ queue.lua and verbs.lua ]]", queue_verbs)
});
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&SOURCE));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Enqueue { waits: bool, alone: bool },
    Renew,
    Extend,
    Release,
    Linger(Duration),
    Evict,
    Inspect,
}

impl Verb {
    pub(crate) fn enqueues(self) -> bool {
        matches!(self, Self::Enqueue { .. })
    }

    /// Whether its reply says that someone holds the lock, which must survive a failover.
    pub(crate) fn needs_replicas(self) -> bool {
        self.enqueues() || matches!(self, Self::Renew | Self::Extend)
    }
}

#[derive(Clone)]
pub(crate) struct Command {
    pub(crate) verb: Verb,
    pub(crate) lock: String,
    pub(crate) record: Vec<u8>,
    /// Whether it follows an `ASK` redirection.
    pub(crate) asking: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Holding(Order),
    Waiting { ahead: u32 },
    Gone,
}

impl From<i64> for Standing {
    fn from(reply: i64) -> Self {
        match reply {
            1.. => Self::Holding(reply),
            0 => Self::Gone,
            _ => Self::Waiting { ahead: u32::try_from(!reply).unwrap_or(u32::MAX) },
        }
    }
}

/// One run of the script. On a cluster it must be for one command, since its keys share a slot.
pub(crate) fn invocation(servers: &Servers, commands: &[Command], may_grant: bool) -> Cmd {
    let layout = &servers.layout;
    let mut call = Cmd::with_capacity(8 + 4 * commands.len(), 128 + 192 * commands.len());
    call.arg("EVALSHA").arg(SCRIPT.get_hash());
    match commands {
        [Command { verb: Verb::Extend, lock, .. }] => drop(call.arg(1).arg(lock)),
        // A cluster must be told of every key, to see whether all of them have moved.
        [Command { lock, .. }] if servers.slots().is_some() => {
            let queue = layout.queue(lock).concat();
            call.arg(4).arg(layout.counter(Some(Slot::for_key(lock)))).arg(lock);
            call.arg(&queue).arg(queue + ":leases");
        }
        _ => {
            call.arg(2 * commands.len() + 1).arg(layout.counter(None));
            for command in commands {
                call.arg(&command.lock);
            }
            let mut queue = String::new();
            for command in commands {
                queue.clear();
                queue.extend(layout.queue(&command.lock));
                call.arg(&queue);
            }
        }
    }
    call.arg(millis(servers.lease)).arg(u8::from(may_grant)).arg(layout.channels());
    for command in commands {
        match command.verb {
            Verb::Enqueue { waits: true, alone: true } => call.arg("join"),
            Verb::Enqueue { waits: false, alone: true } => call.arg("try"),
            Verb::Enqueue { waits: true, alone: false } => call.arg("join_others"),
            Verb::Enqueue { waits: false, alone: false } => call.arg("try_others"),
            Verb::Renew => call.arg("renew"),
            Verb::Extend => call.arg("extend"),
            Verb::Release => call.arg("release"),
            Verb::Linger(time) => call.arg(millis(time)),
            Verb::Evict => call.arg("evict"),
            Verb::Inspect => call.arg("inspect"),
        };
    }
    for command in commands {
        call.arg(&command.record);
    }
    call
}

/// Rounded up: zero would be an error, or delete the key.
pub(crate) fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_micros().div_ceil(1000)).unwrap_or(u64::MAX).max(1)
}
