//! `cargo lab bench`. Each benchmark prints a Markdown table, and saves it under `target/bench`.

mod campaign;
mod chart;
mod check;
pub mod churn;
mod clients;
mod comparison;
mod faults;
mod idle;
mod lost;
mod overhead;
mod planner;
mod replay;
mod rivals;
mod scale;
mod spot;
mod svg;
mod uptime;
mod work;

use std::fs;
use std::process::Stdio;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;

use crate::cluster::Cluster;
use crate::harness::Lab;
use crate::host::Host;
use crate::product::IS_RELEASE;
use crate::runner;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Downtime and extra capacity over a trace of spot preemptions, against a second replica
    Replay(replay::Options),
    /// Failed requests and lost capacity, against other ways to empty a node
    Uptime(uptime::Sweep),
    /// Failed requests and cut streams of real clients, against `kubectl drain` and a plain sleep
    Clients(clients::Options),
    /// Headroom, the boost, `prepare` and leaving a pool, against their targets and three ways without them
    Spot(spot::Options),
    /// A node that dies with no notice, against plain Kubernetes and tolerations of 1 s, and false alarms
    Lost(lost::Options),
    /// The primaries of real stores, Jobs, and a roll of a whole pool, against `kubectl drain`
    Work(work::Options),
    /// The time that predrain itself takes over each step
    Overhead(overhead::Options),
    /// The memory and CPU of each program while nothing happens
    Idle,
    /// The controller among thousands of pods, and when many nodes go at once
    Scale(scale::Options),
    /// The time of one plan, for up to 5,000 nodes
    Planner,
    /// The time and memory of `predrain check` for up to 30,000 workloads
    Check,
    /// The controller's memory and metric series as thousands of nodes come and go
    Churn(churn::Options),
    /// Whether the promises hold under seeded faults
    Faults(campaign::Options),
    /// Whether predrain is ever worse than a plain drain, in seeded worlds
    Comparison(campaign::Options),
}

/// A part of a benchmark that needs a clean cluster, and so a process, of its own.
#[derive(serde::Deserialize, serde::Serialize)]
pub enum Round {
    Replay(replay::Case),
    Uptime(uptime::Round),
    Clients(clients::Options, clients::Case),
    Spot(spot::Heat),
    Lost(lost::Options, lost::Case),
    /// With predrain, or without.
    Work(work::Case, bool),
    Overhead(overhead::Options),
    Idle,
    Scale(scale::Size),
    PlainDrains(scale::Size),
    Churn(churn::Options),
    Faults(Vec<u64>),
    Comparison(Vec<u64>),
}

impl Benchmark {
    /// But for the replay, which needs a trace.
    pub fn all() -> Vec<Self> {
        vec![
            Self::Planner,
            Self::Uptime(uptime::Sweep::default()),
            Self::Clients(clients::Options::default()),
            Self::Spot(spot::Options::default()),
            Self::Lost(lost::Options::default()),
            Self::Work(work::Options::default()),
            Self::Overhead(overhead::Options::default()),
            Self::Idle,
            Self::Scale(scale::Options::default()),
            Self::Check,
            Self::Churn(churn::Options::default()),
            Self::Faults(campaign::Options::default()),
            Self::Comparison(campaign::Options::default()),
        ]
    }

    /// The model needs Cargo, and neither root nor a cluster.
    pub fn runs_on_the_model(&self) -> bool {
        match self {
            Self::Replay(options) => !options.on_cluster,
            other => matches!(other, Self::Planner),
        }
    }

    pub async fn run(&self, host: &Host) -> Result<()> {
        if !IS_RELEASE {
            println!("This is a debug build. Its figures are not those of the product.");
        }
        match self {
            Self::Replay(options) => replay::run(host, options).await,
            Self::Planner => publish(host, "planner.md", planner::table()),
            Self::Uptime(sweep) => {
                let mut results = Vec::new();
                for round in sweep.rounds() {
                    println!("Uptime: {}", round.title());
                    let mut rows: Vec<_> = Round::Uptime(round.clone()).measure(host).await?;
                    if sweep.aws_handler {
                        let again = Round::Uptime(round.for_aws_handler());
                        rows.append(&mut again.measure(host).await?);
                    }
                    results.push((round, rows));
                    // The sweep is long, and a later failure must not lose its rounds.
                    fs::write(folder(host).join("uptime.md"), uptime::tables(&results))?;
                    fs::write(
                        folder(host).join("uptime.svg"),
                        chart::draw(&results[0].0, &results[0].1),
                    )?;
                }
                publish(host, "uptime.md", uptime::tables(&results))
            }
            Self::Clients(options) => {
                let mut rows = Vec::new();
                for case in &options.cases {
                    let row: String = Round::Clients(options.clone(), *case).measure(host).await?;
                    println!("Clients: {row}");
                    rows.push(row);
                }
                publish(host, "clients.md", clients::table(&rows))
            }
            Self::Spot(options) => spot::run(host, options).await,
            Self::Lost(options) => {
                let mut tables = Vec::new();
                for case in &options.cases {
                    println!("Lost: {case:?}");
                    tables.push(
                        Round::Lost(options.clone(), *case)
                            .measure::<String>(host)
                            .await?,
                    );
                }
                publish(host, "lost.md", tables.join("\n"))
            }
            Self::Work(options) => {
                let mut table =
                    "| Case | Contender | Of | Result |\n|---|---|---|---|\n".to_owned();
                for (case, has_predrain) in options
                    .cases
                    .iter()
                    .flat_map(|it| [(*it, true), (*it, false)])
                {
                    let rows: String = Round::Work(case, has_predrain).measure(host).await?;
                    print!("{rows}");
                    table += &rows;
                }
                publish(host, "work.md", table)
            }
            Self::Overhead(options) => {
                println!("Overhead: {} notices", options.samples);
                let samples = Round::Overhead(options.clone()).measure(host).await?;
                publish(host, "overhead.md", overhead::table(&samples))
            }
            Self::Idle => {
                println!("Idle: one minute");
                publish(host, "idle.md", Round::Idle.measure(host).await?)
            }
            Self::Scale(options) => {
                let mut results = Vec::new();
                for size in options.sizes() {
                    println!("Scale: {} nodes", size.nodes);
                    let figures = Round::Scale(size).measure(host).await?;
                    // A failure of the plain drains must not lose these.
                    println!("{}", serde_json::to_string::<scale::Figures>(&figures)?);
                    let plain = if size.bears_plain_drains() {
                        Some(Round::PlainDrains(size).measure(host).await?)
                    } else {
                        None
                    };
                    results.push((size, figures, plain));
                }
                publish(host, "scale.md", scale::table(&results))
            }
            Self::Check => publish(host, "check.md", check::table(host).await?),
            Self::Churn(options) => {
                println!("Churn: {} node lifetimes", options.lifetimes);
                let samples: Vec<_> = Round::Churn(options.clone()).measure(host).await?;
                publish(host, "churn.md", churn::table(&samples))
            }
            Self::Faults(options) => {
                let outcomes = campaign::run(host, options, faults::SEEDS, Round::Faults).await?;
                publish(host, "faults.md", faults::table(&outcomes))?;
                campaign::ensure_all_passed(&outcomes)
            }
            Self::Comparison(options) => {
                let outcomes =
                    campaign::run(host, options, comparison::SEEDS, Round::Comparison).await?;
                publish(host, "comparison.md", comparison::table(&outcomes))?;
                campaign::ensure_all_passed(&outcomes)
            }
        }
    }
}

impl Round {
    async fn measure<T: DeserializeOwned>(&self, host: &Host) -> Result<T> {
        let cluster = Cluster::temporary(host);
        runner::with_clusters(
            host,
            std::slice::from_ref(&cluster),
            self.measure_on(&cluster),
        )
        .await
    }

    /// Starts the cluster afresh.
    async fn measure_on<T: DeserializeOwned>(&self, cluster: &Cluster) -> Result<T> {
        cluster.stop().await?;
        cluster.up().await?;
        let mut worker = runner::inside(cluster);
        worker
            .args(["round", &serde_json::to_string(self)?])
            .stdout(Stdio::piped());
        let output = worker.spawn()?.wait_with_output().await?;
        ensure!(output.status.success(), "the benchmark failed");
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// The worker's side of `measure`.
    pub async fn play(&self, lab: &Lab) -> Result<String> {
        Ok(match self {
            Self::Replay(case) => serde_json::to_string(&replay::cluster::play(lab, case).await?)?,
            Self::Uptime(round) => serde_json::to_string(&round.play(lab).await?)?,
            Self::Clients(options, case) => {
                serde_json::to_string(&clients::play(lab, options, *case).await?)?
            }
            Self::Spot(heat) => serde_json::to_string(&heat.play(lab).await?)?,
            Self::Lost(options, case) => {
                serde_json::to_string(&lost::play(lab, options, *case).await?)?
            }
            Self::Work(case, has_predrain) => {
                serde_json::to_string(&work::play(lab, *case, *has_predrain).await?)?
            }
            Self::Overhead(options) => serde_json::to_string(&overhead::play(lab, options).await?)?,
            Self::Idle => serde_json::to_string(&idle::play(lab).await?)?,
            Self::Scale(size) => serde_json::to_string(&scale::play(lab, *size).await?)?,
            Self::PlainDrains(size) => {
                serde_json::to_string(&scale::plain::play(lab, *size).await?)?
            }
            Self::Churn(options) => serde_json::to_string(&churn::play(lab, options).await?)?,
            Self::Faults(seeds) => serde_json::to_string(&faults::play(lab, seeds).await?)?,
            Self::Comparison(seeds) => serde_json::to_string(&comparison::play(lab, seeds).await?)?,
        })
    }
}

pub fn folder(host: &Host) -> std::path::PathBuf {
    host.target().join("bench")
}

fn publish(host: &Host, name: &str, content: String) -> Result<()> {
    println!("\n{content}");
    Ok(fs::write(folder(host).join(name), content)?)
}
