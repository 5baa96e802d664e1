//! The indexed model against the rules written out plainly, over random clusters.

use std::collections::BTreeMap;

use proptest::{collection::vec, option, prelude::*, sample::select};

use super::*;
use crate::scheduling::{filters::Filters, moving::When};

const KEYS: [&str; 2] = ["zone", HOSTNAME];
const APPS: [&str; 2] = ["web", "db"];

#[derive(Clone, Debug)]
struct Spec {
    app: &'static str,
    node: usize,
    is_terminating: bool,
    cpu: u32,
    has_port: bool,
    /// An app and a topology key.
    apart: Option<(&'static str, &'static str)>,
    together: Option<(&'static str, &'static str)>,
    /// A topology key, `minDomains`, and whether it honours taints.
    spread: Option<(&'static str, usize, bool)>,
}

/// The first pod is the old one.
#[derive(Clone, Debug)]
struct World {
    /// A zone, and whether the node is tainted.
    nodes: Vec<(&'static str, bool)>,
    pods: Vec<Spec>,
}

fn worlds() -> impl Strategy<Value = World> {
    let seldom = || prop::bool::weighted(0.15);
    let term = || option::weighted(0.2, (select(&APPS[..]), select(&KEYS[..])));
    let spread = option::weighted(0.4, (select(&KEYS[..]), 1..4usize, any::<bool>()));
    let fields = (
        select(&APPS[..]),
        0..60usize,
        seldom(),
        0..3u32,
        seldom(),
        term(),
        term(),
        spread,
    );
    let spec = fields.prop_map(
        |(app, node, is_terminating, cpu, has_port, apart, together, spread)| Spec {
            app,
            node,
            is_terminating,
            cpu,
            has_port,
            apart,
            together,
            spread,
        },
    );
    let nodes = vec((select(&["a", "b", "c"][..]), seldom()), 1..5);
    (nodes, vec(spec, 1..7)).prop_map(|(nodes, mut pods)| {
        pods.iter_mut().for_each(|pod| pod.node %= nodes.len());
        (pods[0].app, pods[0].is_terminating) = ("web", false);
        World { nodes, pods }
    })
}

impl World {
    fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (index, (zone, is_tainted)) in self.nodes.iter().enumerate() {
            let taints = is_tainted.then(|| json!([{"key": "own", "effect": "NoSchedule"}]));
            snapshot.nodes.put(node(
                &index.to_string(),
                zone,
                json!({"spec": {"taints": taints}}),
            ));
        }
        for (index, it) in self.pods.iter().enumerate() {
            let ports = it
                .has_port
                .then(|| json!([{"containerPort": 80, "hostPort": 80}]));
            let own = container(
                json!({"resources": {"requests": {"cpu": it.cpu.to_string()}}, "ports": ports}),
            );
            let policy = |honors| if honors { "Honor" } else { "Ignore" };
            let parts = [
                it.apart.map(|(app, key)| apart(term(app, key))),
                it.together.map(|(app, key)| together(term(app, key))),
                it.spread.map(|(key, minimum, honors)| {
                    spread(
                        key,
                        json!({"minDomains": minimum, "nodeTaintsPolicy": policy(honors)}),
                    )
                }),
                it.is_terminating
                    .then(|| json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}})),
            ];
            let name = if index == 0 {
                "web-old".into()
            } else {
                format!("{}-{index}", it.app)
            };
            let spec = parts.iter().flatten().fold(own, merged);
            snapshot.pods.put(pod(&name, &it.node.to_string(), &spec));
        }
        snapshot
    }

    fn domain(&self, key: &str, node: usize) -> String {
        if key == HOSTNAME {
            node.to_string()
        } else {
            self.nodes[node].0.into()
        }
    }

    /// Whether the scheduler would put a copy of the old pod on the node. `closed` has the draining taint.
    fn admits(&self, pods: &[Spec], node: usize, closed: Option<usize>) -> bool {
        let new = &self.pods[0];
        let is_tainted = |node: usize| self.nodes[node].1 || closed == Some(node);
        let shares = |key, other: &Spec| self.domain(key, other.node) == self.domain(key, node);
        let here = || pods.iter().filter(|it| it.node == node);
        let violates_anti_affinity = |a: &Spec, b: &Spec, other| {
            a.apart
                .is_some_and(|(app, key)| app == b.app && shares(key, other))
        };
        let is_drawn = new.together.is_none_or(|(app, key)| {
            let mut wanted = pods.iter().filter(|it| it.app == app).peekable();
            (wanted.peek().is_none() && app == "web") || wanted.any(|it| shares(key, it))
        });
        let is_spread = new.spread.is_none_or(|(key, min_domains, honors)| {
            let mut counts = BTreeMap::<_, usize>::new();
            for index in (0..self.nodes.len()).filter(|it| !(honors && is_tainted(*it))) {
                let counted = pods
                    .iter()
                    .filter(|it| it.node == index && it.app == "web" && !it.is_terminating);
                *counts.entry(self.domain(key, index)).or_default() += counted.count();
            }
            let minimum = counts
                .values()
                .min()
                .filter(|_| counts.len() >= min_domains);
            counts.get(&self.domain(key, node)).unwrap_or(&0) <= minimum.unwrap_or(&0)
        });
        !is_tainted(node)
            && (new.cpu == 0 || here().map(|it| it.cpu).sum::<u32>() + new.cpu <= 4)
            && !(new.has_port && here().any(|it| it.has_port))
            && !pods.iter().any(|it| {
                violates_anti_affinity(new, it, it) || violates_anti_affinity(it, new, it)
            })
            && is_drawn
            && is_spread
    }

    fn admitting(&self, pods: &[Spec], is_drain: bool) -> Vec<usize> {
        let closed = is_drain.then_some(self.pods[0].node);
        (0..self.nodes.len())
            .filter(|node| self.admits(pods, *node, closed))
            .collect()
    }

    fn active(&self) -> Vec<Spec> {
        self.pods
            .iter()
            .filter(|it| !it.is_terminating)
            .cloned()
            .collect()
    }
}

proptest! {
#![proptest_config(crate::seeded(600))]

#[test]
fn the_filters_agree_with_the_plain_rules(world in worlds(), is_drain: bool) {
    let (snapshot, active) = (world.snapshot(), world.active());
    let old = &world.pods[0];
    let goes_too = |it: &Spec| is_drain && it.node == old.node && it.together.is_some() && it.together == old.together;
    let moved: Vec<_> = active[1..].iter().filter(|it| !goes_too(it)).cloned().collect();
    for (when, pods) in [(When::Now, &world.pods[..]), (When::TerminatingPodsGone, &active), (When::OldPodsGone, &moved)] {
        let found: Vec<_> = ask(&snapshot, is_drain, |moving, pod| {
            let (filters, hosts) = (Filters::new(moving, pod, when), moving.cluster.hosts());
            (0..hosts.len()).filter(|index| filters.admits(&hosts[*index])).collect()
        });
        prop_assert_eq!(found, world.admitting(pods, is_drain), "{:?}", when);
    }
}

#[test]
fn a_pod_that_leaves_alone_goes_just_when_that_places_its_replacement(world in worlds()) {
    let active = world.active();
    let only_then = world.admitting(&active, false).is_empty() && !world.admitting(&active[1..], false).is_empty();
    let goes = ask(&world.snapshot(), false, |moving, pod| moving.would_keep_pending(pod).is_some());
    let stays_open = !world.nodes[world.pods[0].node].1;
    if stays_open && world.pods[0].together.is_none() {
        prop_assert_eq!(goes, only_then);
    }
    prop_assert!(!goes || world.admitting(&active, false).is_empty());
}

#[test]
fn no_drain_gives_up_while_one_more_node_would_help(world in worlds()) {
    let gives_up = ask(&world.snapshot(), true, |moving, pod| moving.would_keep_pending(pod).is_some());
    for like in &world.nodes {
        let mut grown = world.clone();
        grown.nodes.push(*like);
        let helps = grown.admitting(&world.active(), true).contains(&world.nodes.len());
        prop_assert!(!(gives_up && helps), "a node like {:?}", like);
    }
}

}
