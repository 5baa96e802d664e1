//! The time that predrain adds to a move, read from the audit log and a watch on an otherwise idle cluster.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::harness::prelude::*;

const NODE: &str = "node1";
const NOTICE: &str = "spot/instance-action";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const SLOW_START_UP: u64 = 20;
/// After so many, an agent takes its source to be flapping, and stores only one notice in 30 s.
const NOTICES_PER_AGENT: u32 = 10;

#[derive(Clone, clap::Parser, Deserialize, Serialize)]
pub struct Options {
    /// How many notices to time. One in twenty more goes to an app that takes 20 s to start
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub samples: u32,
}

impl Default for Options {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}

/// Milliseconds, but for the ratio.
#[derive(Default, Deserialize, Serialize)]
pub struct Samples {
    stored: Vec<f64>,
    surged: Vec<f64>,
    evicted: Vec<f64>,
    webhook: Vec<f64>,
    ratio: Vec<f64>,
}

struct Move {
    published: Timestamp,
    stored: Timestamp,
    surged: Timestamp,
    ready: Timestamp,
    evicted: Timestamp,
}

pub async fn play(lab: &Lab, options: &Options) -> Result<Samples> {
    lab.install(json!({})).await?;
    lab.await_clean_slate().await?;
    let mut samples = Samples::default();
    for sample in 0..options.samples {
        renew_agent(lab, sample).await?;
        let app = format!("quick-{sample}");
        lab.deploy([Workload::deployment(&app).on(&[NODE]).surge()])
            .await?;
        // Notices fall evenly over the agent's polling interval.
        align_with_poll(lab, POLL_INTERVAL * sample / options.samples).await?;
        let times = give_notice(lab, &app).await?;
        samples.stored.push(millis(times.published, times.stored));
        samples.surged.push(millis(times.stored, times.surged));
        samples.evicted.push(millis(times.ready, times.evicted));
    }
    for sample in 0..options.samples.div_ceil(20) {
        renew_agent(lab, sample).await?;
        let (app, bare) = (format!("slow-{sample}"), format!("bare-{sample}"));
        let slow = |name, node| {
            Workload::deployment(name)
                .on(&[node])
                .start_up(SLOW_START_UP)
        };
        lab.deploy([slow(&app, NODE).surge(), slow(&bare, "node2")])
            .await?;
        let first = lab.pod(&bare).await?;
        let scale_up = async {
            let start = Timestamp::now();
            lab.scale("deployment", &bare, 2).await?;
            Ok(millis(start, lab.replaced(&first).await?.at))
        };
        let (times, limit) = tokio::try_join!(give_notice(lab, &app), scale_up)?;
        samples
            .ratio
            .push(millis(times.published, times.evicted) / limit);
        lab.delete("deployment", &bare).await?;
    }
    samples.webhook = time_webhook(lab, options.samples).await?;
    Ok(samples)
}

async fn renew_agent(lab: &Lab, sample: u32) -> Result<()> {
    if sample.is_multiple_of(NOTICES_PER_AGENT) {
        let agent = lab.agent(NODE).await?.key();
        lab.delete("pod", &agent).await?;
        lab.gone("pod", &agent).await?;
        lab.predrain_ready().await?;
    }
    Ok(())
}

async fn align_with_poll(lab: &Lab, offset: Duration) -> Result<()> {
    let polls = || {
        lab.clouds
            .aws(NODE)
            .requests()
            .iter()
            .filter(|(path, _)| path.ends_with(NOTICE))
            .count()
    };
    let (before, start) = (polls(), std::time::Instant::now());
    while polls() == before {
        ensure!(start.elapsed() < secs(30), "the agent does not poll");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    tokio::time::sleep(offset).await;
    Ok(())
}

/// Moves the app by a spot notice, and then takes the notice and the app away.
async fn give_notice(lab: &Lab, app: &str) -> Result<Move> {
    let (pod, published) = (lab.pod(app).await?, Timestamp::now());
    lab.clouds.aws(NODE).publish(
        NOTICE,
        &json!({"action": "terminate", "time": in_seconds(120)}).to_string(),
    );
    lab.evicted(&pod).await?;
    let ready = lab.replaced(&pod).await?.at;
    lab.moved(app, 1, NODE).await?;

    let calls = lab.audit()?;
    let call = |what: &str, test: &dyn Fn(&Call) -> bool| {
        let mut writes = calls
            .iter()
            .filter(|call| call.by_predrain() && call.took_effect() && call.answered > published);
        writes
            .find(|call| test(call))
            .with_context(|| format!("the audit log has no {what}"))
    };
    let stored = call("Interruption", &|call| {
        call.resource == "interruptions" && call.code == 201
    })?;
    let surged = call("surge", &|call| {
        call.resource == "pods"
            && call.name == pod.name()
            && call
                .request
                .controller()
                .is_some_and(|it| it["kind"] == "Surge")
    })?
    .answered;
    let evicted = call("eviction", &|call| {
        call.resource == "pods/eviction" && call.name == pod.name()
    })?
    .received;

    lab.clouds.aws(NODE).withdraw(NOTICE);
    align_with_poll(lab, POLL_INTERVAL / 2).await?;
    lab.delete("interruption", &stored.name).await?;
    lab.delete("deployment", app).await?;
    lab.delete("service", app).await?;
    lab.object("node", NODE, "to be back in service", |node| {
        node.items("/spec/taints").is_empty()
    })
    .await?;
    lab.ready(app, 0).await?;
    lab.forget_audit()?;
    Ok(Move {
        published,
        stored: stored.answered,
        surged,
        ready,
        evicted,
    })
}

/// The answer to a drainer's repeated eviction, as the API server times it.
async fn time_webhook(lab: &Lab, samples: u32) -> Result<Vec<f64>> {
    lab.deploy([Workload::deployment("held")
        .on(&[NODE])
        .surge()
        .replacements(Health::NeverReady)])
        .await?;
    let pod = lab.pod("held").await?;
    let spent = async || {
        let metrics = lab.api_server_metrics().await?;
        let sum = metrics.sum(
            "apiserver_admission_webhook_admission_duration_seconds_sum",
            &[("rejected", "true")],
        );
        anyhow::Ok(sum.unwrap_or(0.0) * 1000.0)
    };
    let mut totals = Vec::new();
    for _ in 0..=samples {
        let answer = lab.evict(&pod).await?;
        ensure!(answer.code == 429, "the eviction was not held: {answer:?}");
        totals.push(spent().await?);
    }
    Ok(totals.windows(2).map(|pair| pair[1] - pair[0]).collect())
}

fn millis(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64() * 1000.0
}

/// By nearest rank.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
        .get((sorted.len() * percent).div_ceil(100).saturating_sub(1))
        .copied()
        .unwrap_or(f64::NAN)
}

pub fn table(samples: &Samples) -> String {
    let mut table =
        "| From, to | Median | 99th percentile | Target | Samples |\n|---|---|---|---|---|\n"
            .to_owned();
    for (step, samples, target, unit, decimals) in [
        (
            "notice published, `Interruption` stored",
            &samples.stored,
            550.0,
            " ms",
            0,
        ),
        (
            "`Interruption` stored, surge written",
            &samples.surged,
            50.0,
            " ms",
            0,
        ),
        (
            "replacement Ready, eviction sent",
            &samples.evicted,
            50.0,
            " ms",
            0,
        ),
        (
            "the eviction webhook's answer",
            &samples.webhook,
            5.0,
            " ms",
            1,
        ),
        (
            "notice to eviction, over a bare scale-up's time to Ready",
            &samples.ratio,
            1.05,
            "",
            2,
        ),
    ] {
        let [median, tail] =
            [50, 99].map(|percent| format!("{:.decimals$}{unit}", percentile(samples, percent)));
        table += &format!(
            "| {step} | {median} | {tail} | {target}{unit} | {} |\n",
            samples.len()
        );
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let hundred: Vec<_> = (1..=100).rev().map(f64::from).collect();
        assert_eq!(
            [50, 99].map(|percent| percentile(&hundred, percent)),
            [50.0, 99.0]
        );
        assert_eq!(
            [50, 99].map(|percent| percentile(&[3.0, 1.0, 2.0], percent)),
            [2.0, 3.0]
        );
    }
}
