//! One question, asked of every column.

use super::subject::Subject;
use crate::support::Outcome;
use futures_util::future::LocalBoxFuture;

pub(super) struct Row {
    pub(super) title: &'static str,
    /// Whether it runs by itself, after the others: it stops servers, or they would skew it.
    pub(super) alone: bool,
    /// Fills one cell, with locks in the given space.
    pub(super) measure: for<'a> fn(&'a Subject, &'a str) -> LocalBoxFuture<'a, Outcome<String>>,
}

/// What a measurement gives.
pub(super) trait Cell {
    fn text(self) -> String;
}

impl Cell for bool {
    fn text(self) -> String {
        if self { "yes" } else { "no" }.into()
    }
}

impl Cell for String {
    fn text(self) -> String {
        self
    }
}

/// Each row is a title and a function of the subject, the space and perhaps one more argument.
macro_rules! rows {
    ($($group:ident { $($title:literal: $measure:ident $(($argument:expr))?;)+ })+) => {
        &[$($(Row {
            title: $title,
            alone: rows!(@$group),
            measure: |subject, space| Box::pin(async {
                $measure(subject, space $(, $argument)?).await.map(super::row::Cell::text)
            }),
        }),+),+]
    };
    (@together) => { false };
    (@alone) => { true };
}
