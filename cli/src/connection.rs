//! Connecting, and what `run` needs to know about it.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use distributelock::{Locker, Result, Settings};

pub(crate) struct Connection {
    pub(crate) locker: Locker,
    /// How long it took, which is a whole lease on a Redis server that has just started.
    pub(crate) delay: Duration,
    #[cfg(feature = "file")]
    lifeline: distributelock_file::Lifeline,
}

impl Connection {
    pub(crate) async fn open(settings: &Settings) -> Result<Self> {
        let began = Instant::now();
        let driver = settings.driver()?;
        #[cfg(feature = "file")]
        let lifeline = distributelock_file::Lifeline::new(settings.file.clone());
        #[cfg(feature = "file")]
        let driver = if driver.name() == "file" { Box::new(lifeline.clone()) } else { driver };
        Ok(Self {
            locker: Locker::new(driver, settings.options()).await?,
            delay: began.elapsed(),
            #[cfg(feature = "file")]
            lifeline,
        })
    }

    /// What a process must keep open for our locks to outlast a `kill -9`. On a server the lease
    /// sees to that.
    pub(crate) async fn lifeline(&self) -> io::Result<Option<File>> {
        #[cfg(feature = "file")]
        return self.lifeline.handle().await;
        #[cfg(not(feature = "file"))]
        Ok(None)
    }
}
