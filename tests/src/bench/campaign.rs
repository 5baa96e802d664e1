//! Plays many seeds of `faults` on a pool of clusters, and sums up how they went.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::num::NonZeroUsize;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::Round;
use crate::cluster::Cluster;
use crate::faults::{Counts, Script, Stage};
use crate::harness::prelude::*;
use crate::host::Host;
use crate::runner;

/// How many seeds a cluster plays before it is replaced.
const BATCH: usize = 25;

#[derive(Clone, clap::Parser)]
pub struct Options {
    /// How many seeds to play. Each has one interruption, or two
    #[arg(long, default_value_t = 260, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The seed to begin with
    #[arg(long, default_value_t = 1)]
    from: u32,
    /// Play only these seeds
    #[arg(long, value_delimiter = ',', conflicts_with_all = ["rounds", "from"])]
    seeds: Vec<u64>,
    /// How many clusters to run side by side [default: by the number of cores]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
}

impl Default for Options {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}

#[derive(Deserialize, Serialize)]
pub struct Played {
    seed: u64,
    /// `None` if it failed.
    counts: Option<Counts>,
}

pub async fn run(host: &Host, options: &Options) -> Result<Vec<Played>> {
    let seeds: VecDeque<_> = match &options.seeds[..] {
        [] => (u64::from(options.from)..)
            .take(options.rounds.into())
            .collect(),
        chosen => chosen.iter().copied().collect(),
    };
    let jobs = options
        .jobs
        .map_or_else(runner::jobs_by_cores, NonZeroUsize::get)
        .min(seeds.len());
    println!("Faults: {} seeds, on {jobs} clusters", seeds.len());
    let clusters: Vec<_> = (0..jobs).map(|_| Cluster::temporary(host)).collect();
    // Batches of even size, so that the clusters finish together.
    let batch_size = seeds
        .len()
        .div_ceil(jobs * seeds.len().div_ceil(jobs * BATCH));
    let (queue, played) = (RefCell::new(seeds), RefCell::new(Vec::new()));
    let work = async |cluster: &Cluster| loop {
        let batch: Vec<_> = std::iter::from_fn(|| queue.borrow_mut().pop_front())
            .take(batch_size)
            .collect();
        if batch.is_empty() {
            return cluster.stop().await;
        }
        let done: Vec<Played> = Round::Faults(batch.clone()).measure_on(cluster).await?;
        batch[done.len()..]
            .iter()
            .rev()
            .for_each(|seed| queue.borrow_mut().push_front(*seed));
        played.borrow_mut().extend(done);
    };
    runner::with_clusters(host, &clusters, try_join_all(clusters.iter().map(work))).await?;
    Ok(played.into_inner())
}

/// Stops at the first failure, which may leave the cluster in any state.
pub async fn play(lab: &Lab, seeds: &[u64]) -> Result<Vec<Played>> {
    let (stage, mut played) = (Stage::set(lab).await?, Vec::new());
    for &seed in seeds {
        let (script, began) = (Script::from_seed(seed), std::time::Instant::now());
        match stage.play(&script).await {
            Ok(counts) => {
                eprintln!("ok     {script} ({} s)", began.elapsed().as_secs());
                played.push(Played {
                    seed,
                    counts: Some(counts),
                });
            }
            Err(error) => {
                let file = super::folder(&lab.cluster.host).join(format!("faults-{seed}.txt"));
                std::fs::write(
                    &file,
                    format!("{script:#?}\n{}\n{error:#}\n", lab.diagnosis().await),
                )?;
                eprintln!(
                    "FAILED {script}: {error:#}\n       More is in {}",
                    file.display()
                );
                played.push(Played { seed, counts: None });
                break;
            }
        }
    }
    Ok(played)
}

pub fn ensure_all_passed(played: &[Played]) -> Result<()> {
    let failed: Vec<_> = played
        .iter()
        .filter(|it| it.counts.is_none())
        .map(|it| it.seed.to_string())
        .collect();
    ensure!(
        failed.is_empty(),
        "some seeds failed; play them again with --seeds {}",
        failed.join(",")
    );
    Ok(())
}

pub fn table(played: &[Played]) -> String {
    let mut by_fault = BTreeMap::<_, Vec<_>>::new();
    for round in played {
        for (_, fault) in Script::from_seed(round.seed).faults {
            by_fault.entry(fault).or_default().push(round);
        }
    }
    let rows = by_fault
        .into_iter()
        .map(|(fault, rounds)| (fault.title(), rounds));
    let mut table =
        "| Fault | Rounds | Failed | Interruptions | Workloads | Explained dips |\n".to_owned();
    table += "|---|---|---|---|---|---|\n";
    for (title, rounds) in rows.chain([("**All**", played.iter().collect())]) {
        let sum = |of: fn(&Counts) -> usize| {
            rounds
                .iter()
                .flat_map(|it| &it.counts)
                .map(of)
                .sum::<usize>()
        };
        let failed = rounds.iter().filter(|it| it.counts.is_none()).count();
        let (notices, workloads) = (sum(|it| it.interruptions), sum(|it| it.workloads));
        let (rounds, dips) = (rounds.len(), sum(|it| it.explained_dips));
        let _ = writeln!(
            table,
            "| {title} | {rounds} | {failed} | {notices} | {workloads} | {dips} |"
        );
    }
    table
}
