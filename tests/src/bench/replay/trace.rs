//! A preemption trace, whose rows are `milliseconds,add|remove,node`, and the waves of notices that it stands for.

use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use predrain_model::bench::replay::Wave;

const MOST_ROWS: usize = 100_000;
const MOST_DAYS: u64 = 31;
/// Slots are drawn in blocks of a cluster's size, so that it loses the trace's share however far it has grown.
const BLOCKS: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Trace {
    /// The second of each loss, and the share of the nodes that went.
    losses: Vec<(u64, f64)>,
    /// The second of the last row.
    pub end: u64,
}

struct Row {
    line: u64,
    millis: u64,
    adds: bool,
    node: String,
}

impl Trace {
    pub fn read(source: impl Read) -> Result<Self> {
        let mut rows = rows(source)?;
        rows.sort_by_key(|row| row.millis);
        let (mut nodes, mut losses) = (BTreeSet::new(), Vec::new());
        for moment in rows.chunk_by(|one, other| one.millis == other.millis) {
            let before = nodes.len();
            for Row {
                line, adds, node, ..
            } in moment
            {
                match adds {
                    true => ensure!(nodes.insert(node), "line {line}: {node:?} is already there"),
                    false => ensure!(
                        nodes.remove(node),
                        "line {line}: {node:?} is not there to be removed"
                    ),
                }
            }
            let removed = moment.iter().filter(|row| !row.adds).count().min(before);
            if removed > 0 {
                losses.push((moment[0].millis / 1000, removed as f64 / before as f64));
            }
        }
        ensure!(!losses.is_empty(), "no node is ever removed");
        let end = rows.last().map_or(0, |row| row.millis / 1000);
        Ok(Self { losses, end })
    }

    /// Those within these seconds, counted from their start, for a cluster of so many nodes.
    pub fn waves(
        &self,
        seconds: &Range<u64>,
        nodes: usize,
        random: &mut fastrand::Rng,
    ) -> Vec<Wave> {
        let losses = self.losses.iter().filter(|(at, _)| seconds.contains(at));
        let wave = |(at, share): &(u64, f64)| {
            let block = |block: usize| {
                // Rounding up by chance keeps the mean at the trace's share.
                let count = (share * nodes as f64 + random.f64()) as usize;
                random.choose_multiple(block * nodes..(block + 1) * nodes, count)
            };
            Wave {
                noticed_at: at - seconds.start,
                slots: (0..BLOCKS).flat_map(block).collect(),
            }
        };
        losses.map(wave).collect()
    }
}

fn rows(source: impl Read) -> Result<Vec<Row>> {
    let mut reader = csv::ReaderBuilder::new();
    reader
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All);
    let mut rows = Vec::new();
    for (index, record) in reader.from_reader(source).records().enumerate() {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        let is_header = index == 0 && !record.as_slice().contains(|it: char| it.is_ascii_digit());
        if is_header || record.as_slice().is_empty() {
            continue;
        }
        ensure!(rows.len() < MOST_ROWS, "it has more than {MOST_ROWS} rows");
        rows.push(row(line, &record).with_context(|| format!("line {line}"))?);
    }
    Ok(rows)
}

fn row(line: u64, record: &csv::StringRecord) -> Result<Row> {
    let [millis, action, node] = Vec::from_iter(record)[..] else {
        bail!(
            "a row is `milliseconds,add|remove,node`, and this has {} fields",
            record.len()
        );
    };
    let millis: u64 = millis
        .parse()
        .with_context(|| format!("{millis:?} is no count of milliseconds"))?;
    ensure!(
        millis <= MOST_DAYS * 86_400_000,
        "{millis} ms is more than {MOST_DAYS} days from the start"
    );
    let adds = match action.to_lowercase().as_str() {
        "add" => true,
        "remove" => false,
        _ => bail!("{action:?} is neither `add` nor `remove`"),
    };
    ensure!(!node.is_empty(), "it names no node");
    let node = node.into();
    Ok(Row {
        line,
        millis,
        adds,
        node,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: &str = "0,add,a\n0,add,b\n0,add,c\n0,add,d\n60000,add,e\n60000,remove,a\n180000,remove,b\n180000,remove,e\n240000,add,a\n";

    fn read(text: &str) -> Result<Trace> {
        Trace::read(text.as_bytes())
    }

    #[test]
    fn a_loss_is_a_share_of_the_nodes_that_were_there() {
        let expected = Trace {
            losses: vec![(60, 0.25), (180, 0.5)],
            end: 240,
        };
        for text in [
            SMALL.to_owned(),
            format!("\u{feff}{}", SMALL.replace('\n', "\r\n")),
            format!("time,action,node\n\n{SMALL}  \n"),
            SMALL.replace(',', " , ").replace("remove", "Remove"),
            SMALL.replace(",b", ",\"b\""),
            SMALL.lines().rev().collect::<Vec<_>>().join("\n"),
        ] {
            assert_eq!(read(&text).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_bad_trace_is_refused_with_its_line() {
        for (text, error) in [
            ("", "no node is ever removed"),
            (
                "0,add,a\n1.5,remove,a",
                "line 2: \"1.5\" is no count of milliseconds",
            ),
            ("0,add,a\n5,stop,a", "line 2: \"stop\" is neither"),
            ("0;add;a", "line 1: a row is"),
            ("0,add,a\n0,add,a", "line 2: \"a\" is already there"),
            ("0,add,a\n9,remove,b", "line 2: \"b\" is not there"),
            ("1700000000000,add,a", "more than 31 days"),
        ] {
            let found = format!("{:#}", read(text).unwrap_err());
            assert!(found.contains(error), "{text:?}: {found}");
        }
    }

    #[test]
    fn waves_take_the_share_from_a_cluster_of_any_size() {
        let (trace, random) = (read(SMALL).unwrap(), &mut fastrand::Rng::with_seed(1));
        for nodes in [1, 10, 25, 33] {
            let waves = (0..400).flat_map(|_| trace.waves(&(30..100), nodes, random));
            let waves: Vec<_> = waves.collect();
            assert!(waves.len() == 400 && waves.iter().all(|it| it.noticed_at == 30));
            let taken = waves
                .iter()
                .flat_map(|it| &it.slots)
                .filter(|it| **it < nodes);
            let share = taken.count() as f64 / (400 * nodes) as f64;
            assert!((share - 0.25).abs() < 0.06, "{share} of {nodes}");
        }
    }

    #[test]
    fn any_rows_are_read_or_refused() {
        let random = &mut fastrand::Rng::with_seed(1);
        let pieces = [
            "0",
            "7000",
            ",",
            ",add,",
            ",remove,",
            "a",
            "b",
            "\n",
            "\n0,add,a\n",
            "\"",
            "é",
        ];
        for _ in 0..5000 {
            let text: String = (0..random.usize(..12))
                .filter_map(|_| random.choice(pieces))
                .collect();
            for (at, share) in read(&text).into_iter().flat_map(|it| it.losses) {
                assert!(share > 0.0 && share <= 1.0, "{share} at {at} of {text:?}");
            }
        }
    }
}
