//! Runs scenarios on a pool of clusters.

use std::cell::RefCell;
use std::process::{ExitCode, Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use tokio::process::Command;
use tokio::sync::Notify;

use crate::cluster::Cluster;
use crate::harness::Scenario;
use crate::host::shell::{Finished, Run};
use crate::host::{Host, os};
use crate::schedule::Schedule;
use crate::worker::{SET_UP, UNSOUND_CLUSTER};

/// Claims the clusters for some work. However that ends, they go down, but for a kept one.
pub async fn with_clusters<T>(
    host: &Host,
    clusters: &[Cluster],
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let stopped = os::stop_signal()?;
    Cluster::sweep(host).await?;
    let _claims = clusters
        .iter()
        .map(Cluster::claim)
        .collect::<Result<Vec<_>>>()?;
    let result = tokio::select! {
        biased;
        () = stopped => Err(anyhow::anyhow!("interrupted")),
        result = work => result,
    };
    let downs = clusters
        .iter()
        .filter(|cluster| !cluster.is_kept())
        .map(Cluster::down);
    let down: Result<Vec<()>> = futures::future::join_all(downs).await.into_iter().collect();
    let value = result?;
    down.map(|_| value)
}

/// Scenarios mostly wait, so there can be more clusters than cores.
pub fn jobs_by_cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| (cores.get() + 1).min(6))
}

/// Not its path, where a build may have put another by now.
pub fn this_program() -> String {
    format!("/proc/{}/exe", std::process::id())
}

/// This program again, on the cluster's control-plane host.
pub fn inside(cluster: &Cluster) -> Command {
    with_job(cluster.command_on("control", this_program()), cluster)
}

/// Linux shares the CPU between sessions, and each of a cluster's daemons has one. In the terminal's, all workers and
/// any build would have one share between them, and the load that a worker sends would stall.
async fn in_own_session(cluster: &Cluster, job: &[&str]) -> Result<Output> {
    /// Ctrl-C does not reach another session.
    struct Group(i32);
    impl Drop for Group {
        fn drop(&mut self) {
            os::kill(-self.0);
        }
    }
    let mut command = cluster.command_on("control", "setsid");
    command.arg(this_program());
    let worker = (with_job(command, cluster).args(job).stdin(Stdio::null()))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let _group = Group(worker.id().context("a new process has no id")?.try_into()?);
    Ok(worker.wait_with_output().await?)
}

fn with_job(mut command: Command, cluster: &Cluster) -> Command {
    command.args(["inside", &cluster.name]);
    command.envs(std::env::vars_os().filter(|(name, _)| name == "PREDRAIN_LAB_SEED"));
    command
}

/// Dozens of Go programs wake every few microseconds, and push each other off the cores. Coarser timers and the
/// batch policy save an eighth of the time. The clusters inherit both from this thread.
async fn prefer_throughput(host: &Host) -> Result<()> {
    os::set_timer_slack(Duration::from_millis(2)).context("setting the timer slack")?;
    let mut chrt = host.command("chrt");
    chrt.args(["--batch", "--pid", "0", &std::process::id().to_string()]);
    chrt.run().await.map(drop)
}

pub async fn test(host: &Host, scenarios: Vec<Scenario>, jobs: usize) -> Result<ExitCode> {
    prefer_throughput(host).await?;
    let kept = Some(Cluster::kept(host)).filter(Cluster::exists);
    let pool = kept
        .into_iter()
        .chain(std::iter::repeat_with(|| Cluster::for_scenarios(host)));
    let clusters: Vec<_> = pool.take(jobs.min(scenarios.len())).collect();
    let total = scenarios.len();
    println!("Running {total} scenarios, {} at a time", clusters.len());

    let (start, failed) = (Instant::now(), RefCell::new(Vec::new()));
    let (schedule, one_has_ended) = (RefCell::new(Schedule::new(scenarios)), Notify::new());
    let work = async |cluster: &Cluster| {
        let mut installed = None;
        while !schedule.borrow().is_empty() {
            let Some(scenario) = schedule.borrow_mut().start(installed.as_ref()) else {
                one_has_ended.notified().await;
                continue;
            };
            let passed = play(cluster, &scenario, scenario.can_reuse(installed.as_ref())).await?;
            schedule.borrow_mut().end(&scenario);
            one_has_ended.notify_waiters();
            installed = scenario.values.filter(|_| passed);
            if !passed {
                failed.borrow_mut().push(scenario.name);
                // The next scenario is spared whatever this one left half done.
                if !cluster.is_kept() {
                    cluster.stop().await?;
                }
            }
        }
        // An idle cluster takes time from the others.
        if cluster.is_kept() {
            Ok(())
        } else {
            cluster.stop().await
        }
    };
    with_clusters(host, &clusters, try_join_all(clusters.iter().map(work))).await?;

    let failed = failed.into_inner();
    failed.iter().for_each(|name| println!("failed: {name}"));
    let (passed, seconds) = (total - failed.len(), start.elapsed().as_secs());
    println!("{passed} passed, {} failed, in {seconds} s", failed.len());
    Ok(if failed.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn play(cluster: &Cluster, scenario: &Scenario, same_values: bool) -> Result<bool> {
    let (outcome, seconds) = loop {
        let is_new = !cluster.is_running();
        if is_new {
            cluster.stop().await?;
            cluster.up().await?;
        }
        let start = Instant::now();
        let mut job = vec!["scenario", &scenario.name];
        job.extend(same_values.then_some("--same-values"));
        let outcome = Finished::from(in_own_session(cluster, &job).await?);
        if outcome.code != Some(UNSOUND_CLUSTER.into()) {
            break (outcome, start.elapsed().as_secs());
        }
        if is_new {
            bail!("a new cluster does not work: {}", outcome.stdout);
        }
        println!("Replacing a cluster: {}", outcome.stdout.trim_end());
        cluster.stop().await?;
    };
    let Finished {
        code,
        stdout,
        stderr,
    } = outcome;
    let set_up = stdout
        .lines()
        .find_map(|line| line.strip_prefix(SET_UP)?.parse().ok())
        .unwrap_or(seconds);
    let verdict = if code == Some(0) { "ok    " } else { "FAILED" };
    println!(
        "{verdict} {} ({} s, after {set_up} s of set-up)",
        scenario.name,
        seconds.saturating_sub(set_up)
    );
    for line in stdout
        .lines()
        .filter(|line| !line.starts_with(SET_UP))
        .chain(stderr.lines())
    {
        println!("       {line}");
    }
    Ok(code == Some(0))
}
