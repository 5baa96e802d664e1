//! `cargo lab bench`. Each benchmark prints a Markdown table, and saves it under `target/bench`.

mod chart;
pub mod churn;
mod overhead;
mod uptime;

use std::fs;

use anyhow::Result;

use crate::cluster::Cluster;
use crate::host::Host;
use crate::host::shell::Run;
use crate::product::IS_RELEASE;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Failed requests and lost capacity, against three other ways to empty a node
    Uptime(uptime::Sweep),
    /// The time that predrain itself takes over each step
    Overhead(overhead::Options),
    /// The controller's memory and metric series as thousands of nodes come and go
    Churn(churn::Options),
}

/// A part of a benchmark that needs a clean cluster, and so a process, of its own.
#[derive(serde::Deserialize, serde::Serialize)]
pub enum Round {
    Uptime(uptime::Round),
    Overhead(overhead::Options),
    Churn(churn::Options),
}

impl Benchmark {
    pub fn all() -> Vec<Self> {
        vec![
            Self::Uptime(uptime::Sweep::default()),
            Self::Overhead(overhead::Options::default()),
            Self::Churn(churn::Options::default()),
        ]
    }

    pub async fn run(&self, cluster: &Cluster) -> Result<()> {
        if !IS_RELEASE {
            println!("This is a debug build. Its figures are not those of the product.");
        }
        let host = &cluster.host;
        match self {
            Self::Uptime(sweep) => {
                let mut results = Vec::new();
                for round in sweep.rounds() {
                    println!("Uptime: {}", round.title());
                    results.push((round.clone(), Round::Uptime(round).measure(cluster).await?));
                }
                println!("\n{}", save(host, "uptime.md", uptime::tables(&results))?);
                if let Some((round, rows)) = results.first() {
                    save(host, "uptime.svg", chart::draw(round, rows))?;
                }
            }
            Self::Overhead(options) => {
                println!("Overhead: {} notices", options.samples);
                let samples = Round::Overhead(options.clone()).measure(cluster).await?;
                println!("\n{}", save(host, "overhead.md", overhead::table(&samples))?);
            }
            Self::Churn(options) => {
                println!("Churn: {} node lifetimes", options.lifetimes);
                let samples: Vec<_> = Round::Churn(options.clone()).measure(cluster).await?;
                println!("\n{}", save(host, "churn.md", churn::table(&samples))?);
            }
        }
        Ok(())
    }
}

impl Round {
    async fn measure<T: serde::de::DeserializeOwned>(&self, cluster: &Cluster) -> Result<T> {
        let round = serde_json::to_string(self)?;
        Ok(serde_json::from_str(&crate::runner::inside(cluster).args(["round", &round]).run().await?)?)
    }

    /// The worker's side of `measure`.
    pub async fn play(&self, lab: &crate::harness::Lab) -> Result<String> {
        Ok(match self {
            Self::Uptime(round) => serde_json::to_string(&round.play(lab).await?)?,
            Self::Overhead(options) => serde_json::to_string(&overhead::play(lab, options).await?)?,
            Self::Churn(options) => serde_json::to_string(&churn::play(lab, options).await?)?,
        })
    }
}

pub fn folder(host: &Host) -> std::path::PathBuf {
    host.target().join("bench")
}

fn save(host: &Host, name: &str, content: String) -> Result<String> {
    fs::write(folder(host).join(name), &content)?;
    Ok(content)
}
