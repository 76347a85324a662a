//! The five main workloads as an SVG chart of ratios.

use crate::report::Outcome;

/// Where a ratio of 1 lies, and the width of a factor of ten.
const PARITY: f64 = 430.0;
const DECADE: f64 = 120.0;
const ROW: usize = 22;

/// One bar for each of A to E on each backend that has peers, on a logarithmic scale.
pub(crate) fn svg(outcomes: &[Outcome]) -> String {
    let main = outcomes.iter().filter(|outcome| outcome.is_main());
    let mut bars: Vec<_> = main
        .filter_map(|outcome| Some((outcome, outcome.against_best_peer(outcome.rows.first()?)?)))
        .collect();
    bars.sort_by_key(|(outcome, _)| outcome.title);
    let height = (bars.len() + 2) * ROW;
    let bars = (2..).zip(bars).map(|(row, (outcome, ratio))| {
        let (y, end) = (row * ROW, PARITY + DECADE * ratio.log10());
        let (left, right) = (end.min(PARITY), end.max(PARITY));
        let colour = if ratio < 1.0 { "#c2410c" } else { "#1d4ed8" };
        format!(
            "<text x='10' y='{y}'>{}</text><text x='300' y='{y}'>{}</text>\
             <rect x='{left:.0}' y='{}' width='{:.0}' height='14' fill='{colour}'/>\
             <text x='{:.0}' y='{y}'>{ratio:.2}x</text>\n",
            outcome.title,
            outcome.backend,
            y - 12,
            right - left,
            right + 6.0,
        )
    });
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='860' height='{height}' font-family='sans-serif' \
         font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='20' font-weight='bold'>Acquisitions a second against the best peer \
         (log scale; the line is parity)</text>\n{}\
         <line x1='{PARITY}' x2='{PARITY}' y1='28' y2='{height}' stroke='black'/>\n</svg>\n",
        bars.collect::<String>(),
    )
}
