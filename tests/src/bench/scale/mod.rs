//! The controller on a large cluster: the real control plane, with simulated kubelets.

mod burst;
pub(super) mod kubelets;
pub(super) mod plain;
pub(super) mod population;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::burst::Burst;
use self::population::{Population, node_name};
use crate::harness::prelude::*;
use crate::harness::usage;

const PODS_PER_NODE: usize = 30;
const OPTED_IN_PER_NODE: usize = 3;
const IDLE: Duration = secs(60);
const SINGLE_NOTICES: usize = 3;

#[derive(Clone, clap::Parser)]
pub struct Options {
    /// The sizes of cluster, in nodes of 30 pods each
    #[arg(long, value_delimiter = ',', default_value = "200,1000", value_parser = clap::value_parser!(u16).range(10..=5000))]
    nodes: Vec<u16>,
    /// The percentage of the nodes that get a notice at once
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=50))]
    noticed: u8,
}

impl Default for Options {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Size {
    pub nodes: usize,
    noticed: usize,
}

impl Size {
    /// Plain drains send all their evictions at once. With 100 of them the API server takes all of the machine's memory.
    pub fn bears_plain_drains(self) -> bool {
        self.noticed <= 20
    }
}

impl Options {
    pub fn sizes(&self) -> impl Iterator<Item = Size> {
        let size = |nodes: usize| Size {
            nodes,
            noticed: (nodes * usize::from(self.noticed)).div_ceil(100),
        };
        self.nodes.iter().map(move |nodes| size((*nodes).into()))
    }
}

#[derive(Deserialize, Serialize)]
pub struct Figures {
    start_up_peak_mib: f64,
    idle_cpu_percent: f64,
    lists_after_start_up: usize,
    /// Medians.
    notice_cpu_millis: u128,
    notice_requests: usize,
    burst: Burst,
    peak_mib: f64,
}

pub async fn play(lab: &Lab, size: Size) -> Result<Figures> {
    fill(lab, size).await?;
    kubelets::beside(&lab.own_api, size.nodes, measure(lab, size)).await
}

async fn fill(lab: &Lab, size: Size) -> Result<()> {
    lab.step_aside().await?;
    let population = Population {
        nodes: size.nodes,
        teams: size.noticed,
        pods_per_node: PODS_PER_NODE,
        opted_in_per_node: OPTED_IN_PER_NODE,
        requests: ("100m", "128Mi"),
    };
    population.create(lab).await?;
    eprintln!("  the cluster is filled");
    Ok(())
}

async fn measure(lab: &Lab, size: Size) -> Result<Figures> {
    let mut values = lab.spot_values()?;
    values["agent"] = json!({"enabled": false});
    values["monitoring"] = json!({"workloadLabels": true});
    // The simulated kubelets pull nothing.
    values["headroom"]["prePull"] = false.into();
    lab.install(values).await?;
    let pod = lab.leader().await?;
    let leader = lab.process(&pod, "predrain")?;
    let start_up_peak_mib = usage::peak_mib(leader)?;
    lab.forget_audit()?;
    let idle_cpu_percent = usage::cpu_percent(leader, IDLE).await?;
    let lists = || {
        // Those of its own Lease have a row of their own, and that of the quotas is part of making a placeholder.
        let is_list = |it: &&Call| {
            it.by_predrain()
                && it.verb == "list"
                && !["leases", "resourcequotas"].contains(&&*it.resource)
        };
        let listed = Vec::from_iter(
            lab.audit()?
                .iter()
                .filter(is_list)
                .map(|it| it.resource.clone()),
        );
        listed.iter().for_each(|it| eprintln!("  it listed {it}"));
        anyhow::Ok(listed.len())
    };
    let mut lists_after_start_up = lists()?;

    let (mut cpu, mut requests) = (Vec::new(), Vec::new());
    for turn in 1..=SINGLE_NOTICES {
        lab.forget_audit()?;
        let before = usage::cpu_time(leader)?;
        lab.preempt(&node_name(size.nodes - turn), 120).await?;
        await_drained(lab, turn).await?;
        cpu.push(usage::cpu_time(leader)?.saturating_sub(before).as_millis());
        let kinds = requests_by_kind(lab)?;
        eprintln!("  one notice took {kinds:?}");
        requests.push(kinds.values().sum::<usize>());
        lists_after_start_up += lists()?;
    }
    lab.delete("interruptions", "").await?;
    await_drained(lab, 0).await?;

    let burst = burst::play(lab, size, leader).await?;
    eprintln!("  all at once took {:?}", requests_by_kind(lab)?);
    ensure!(
        lab.leader().await?.uid() == pod.uid(),
        "the leader has changed"
    );
    cpu.sort_unstable();
    requests.sort_unstable();
    Ok(Figures {
        start_up_peak_mib,
        idle_cpu_percent,
        lists_after_start_up: lists_after_start_up + lists()?,
        notice_cpu_millis: cpu[SINGLE_NOTICES / 2],
        notice_requests: requests[SINGLE_NOTICES / 2],
        burst,
        peak_mib: usage::peak_mib(leader)?,
    })
}

fn requests_by_kind(lab: &Lab) -> Result<BTreeMap<String, usize>> {
    let mut kinds = BTreeMap::new();
    for call in lab
        .audit()?
        .iter()
        .filter(|it| it.by_predrain() && it.resource != "leases")
    {
        *kinds
            .entry(format!("{} {}", call.verb, call.resource))
            .or_default() += 1;
    }
    Ok(kinds)
}

/// Goes by the leader's gauges, which cost the API server nothing.
async fn await_drained(lab: &Lab, nodes: usize) -> Result<()> {
    let leader = lab.leader().await?;
    until_within(
        secs(900),
        &format!("{nodes} nodes to be drained"),
        async || {
            tokio::time::sleep(secs(1)).await;
            let metrics = lab.metrics(&leader).await?;
            let in_phase = |phase| {
                metrics
                    .sum("predrain_interruptions", &[("phase", phase)])
                    .unwrap_or(0.0)
            };
            let (done, surges) = (
                in_phase("Drained") + in_phase("Missed"),
                metrics.sum("predrain_surges", &[]),
            );
            ensure!(
                done == nodes as f64 && surges == Some(0.0),
                "{done} are, with {surges:?} surges left"
            );
            Ok(())
        },
    )
    .await
}

pub fn table(results: &[(Size, Figures, Option<plain::Drains>)]) -> String {
    let row = |title: &str, cell: &dyn Fn(&Size, &Figures) -> String| {
        let cells: Vec<_> = results
            .iter()
            .map(|(size, figures, _)| cell(size, figures))
            .collect();
        format!("| {title} | {} |\n", cells.join(" | "))
    };
    let plain = Vec::from_iter(results.iter().map(|(_, _, drains)| match drains {
        Some(drains) => drains.to_string(),
        None => "not run".into(),
    }));
    let seconds =
        |title, of: &dyn Fn(&Burst) -> f64| row(title, &|_, it| format!("{:.1} s", of(&it.burst)));
    let cpu = |spent: &BTreeMap<String, f64>| {
        let groups: [&[&str]; 4] = [
            &["kube-apiserver", "etcd"],
            &["kube-controller-manager", "kube-scheduler"],
            &["lab"],
            &["predrain"],
        ];
        let sum = |group: &[&str]| group.iter().filter_map(|it| spent.get(*it)).sum::<f64>();
        groups.map(|it| format!("{:.1}", sum(it))).join(" / ") + " s"
    };
    let quarters = |burst: &Burst| {
        burst
            .surged_by_quarter
            .iter()
            .map(|time| format!("{time:.1}"))
            .collect::<Vec<_>>()
            .join(", ")
            + " s"
    };
    [
        row("", &|size, _| {
            format!("{} nodes, {} pods", size.nodes, size.nodes * PODS_PER_NODE)
        }),
        format!("|---|{}\n", "---|".repeat(results.len())),
        row("Peak memory, through start-up", &|_, it| {
            format!("{:.1} MiB", it.start_up_peak_mib)
        }),
        row("Peak memory, through all below", &|_, it| {
            format!("{:.1} MiB", it.peak_mib)
        }),
        row("Idle CPU, of one core", &|_, it| {
            format!("{:.2}%", it.idle_cpu_percent)
        }),
        row("List calls after start-up", &|_, it| {
            it.lists_after_start_up.to_string()
        }),
        row("One notice", &|_, it| {
            format!(
                "{} ms of CPU, {} requests",
                it.notice_cpu_millis, it.notice_requests
            )
        }),
        row("**Noticed at once**", &|size, _| {
            format!(
                "{} nodes, {} surges",
                size.noticed,
                size.noticed * OPTED_IN_PER_NODE
            )
        }),
        seconds("All notices stored", &|it| it.stored),
        seconds("All nodes cordoned", &|it| it.cordoned),
        seconds("All surges written", &|it| it.surged),
        row("Mean surge, by quarter of deadlines", &|_, it| {
            quarters(&it.burst)
        }),
        seconds(
            "Until then: a request of predrain's was in the API server",
            &|it| it.awaiting_api_server,
        ),
        row("Until then: CPU", &|_, it| cpu(&it.burst.cpu)),
        seconds("All pods evicted", &|it| it.evicted),
        row("Until then: CPU", &|_, it| cpu(&it.burst.cpu_of_all)),
        row("Evictions in the API server: mean count, mean time, refused", &|_, Figures { burst, .. }| {
            format!("{:.0}, {:.2} s, {}", burst.evictions_under_way, burst.eviction_seconds, burst.evictions_refused)
        }),
        seconds("All nodes drained", &|it| it.drained),
        row("Deadlines missed", &|_, it| it.burst.missed.to_string()),
        format!("| The same with `kubectl drain` | {} |\n", plain.join(" | ")),
        row("Opted-in workloads: warned of a dip, short of pods", &|_, it| format!("{}, {}", it.burst.warnings, it.burst.short)),
        row("Times that the leader lost its Lease", &|_, it| it.burst.leases_lost.to_string()),
        "\nCPU: the API server and etcd / the controller manager and scheduler / the simulated kubelets / predrain's leader\n".into(),
    ]
    .concat()
}
