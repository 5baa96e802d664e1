//! The workloads' outages, as `drain` and `status` print them.

use std::cmp::Reverse;

use anstyle::Style;

use super::output::{BAD, DOUBTFUL, GOOD, PLAIN, line};
use crate::api::{Harm, Interruption};

pub const DEFAULT_LIMIT: usize = 10;

pub fn style(harm: Harm) -> Style {
    match harm {
        Harm::None => GOOD,
        Harm::Short => DOUBTFUL,
        Harm::Down => BAD,
    }
}

/// A line for each workload that was down or short: worst first, then ongoing before recovered.
pub fn worst(interruptions: &[Interruption], limit: usize) -> String {
    let mut harmed = Vec::new();
    for interruption in interruptions {
        let outcomes = interruption.status.iter().flat_map(|it| it.harmed());
        harmed.extend(outcomes.map(|outcome| (&interruption.spec.node_name, outcome)));
    }
    harmed.sort_by_key(|(_, it)| Reverse((it.harm(), it.is_short())));
    let lines = harmed.iter().take(limit);
    let mut text: String = lines
        .map(|(node, it)| line(style(it.harm()), format!("{node}: {it}")))
        .collect();
    if harmed.len() > limit {
        let more = harmed.len() - limit;
        text += &line(
            PLAIN,
            format!("and {more} more; `predrain status NODE` lists all of a node's"),
        );
    }
    text
}
