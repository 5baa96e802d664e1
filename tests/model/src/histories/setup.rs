//! The clusters that histories begin with.

use proptest::{bool::weighted, collection::vec, option, prelude::*, sample::select};

use serde_json::json;

use crate::{
    app::{Kind, with},
    making_time::CPU_LIMIT,
    snapshot::{Amount, BudgetRule, Selector},
    time::HumanDuration,
    world::{NODES, World},
};

const NAMES: [&str; 3] = ["web", "api", "db"];
const BUDGETS: [&str; 2] = ["first", "second"];

#[derive(Clone, Debug)]
pub struct Setup {
    apps: Vec<AppSetup>,
    budgets: [BudgetRule; 2],
    /// How many more pods the quota has room for.
    spare_quota: Option<usize>,
    /// The apps' hooks begin by saying that they are working.
    busy: bool,
    /// The most cores that the headroom may hold, if there is any.
    headroom: Option<u32>,
    /// A LimitRange refuses the boost.
    limits_cpu: bool,
}

#[derive(Clone, Debug)]
struct AppSetup {
    kind: Kind,
    nodes: Vec<&'static str>,
    annotations: Vec<(&'static str, &'static str)>,
    /// Apps that name the same one share it.
    budget: Option<&'static str>,

    has_hook: bool,
    /// Replacements never turn Ready.
    broken: bool,
    /// How many extra replicas an admission policy allows.
    most_extra: Option<u32>,
}

fn kinds() -> impl Strategy<Value = Kind> {
    prop_oneof![
        10 => Just(Kind::Deployment),
        1 => Just(Kind::Recreate),
        3 => Just(Kind::MidRollout),
        1 => Just(Kind::PausedCanary),
        2 => Just(Kind::ReplicaSet),
        3 => Just(Kind::StatefulSet),
        2 => Just(Kind::CustomWithReplicaSets),
        2 => Just(Kind::Custom),
    ]
}

fn annotations() -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    let one_of =
        |key, values: &'static [&'static str]| select(values).prop_map(move |value| (key, value));
    vec![
        one_of("surge", &["true", "true", "true", "1", "50%", "false"]),
        one_of("strategy", &["auto", "auto", "scale", "scale", "detach"]),
        one_of("timeout", &["10m", "10m", "10m", "25s"]),
        one_of("on-deadline", &["evict", "evict", "delete"]),
        one_of("boost", &["false", "4x"]),
    ]
}

fn rules() -> impl Strategy<Value = BudgetRule> {
    select(vec![
        BudgetRule::MinAvailable(Amount::Count(1)),
        BudgetRule::MinAvailable(Amount::Percent(50)),
        BudgetRule::MinAvailable(Amount::Percent(80)),
        BudgetRule::MinAvailable(Amount::Percent(100)),
        BudgetRule::MaxUnavailable(Amount::Count(0)),
        BudgetRule::MaxUnavailable(Amount::Count(1)),
    ])
}

prop_compose! {
    fn apps()(
        kind in kinds(),
        nodes in vec(select(&NODES[..]), 1..4),
        annotations in annotations(),
        budget in option::of(select(vec![BUDGETS[0], BUDGETS[0], BUDGETS[1]])),
        has_hook in any::<bool>(),
        broken in weighted(0.1),
        most_extra in option::weighted(0.1, 0..2u32),
    ) -> AppSetup {
        AppSetup { kind, nodes, annotations, budget,  has_hook, broken, most_extra }
    }
}

prop_compose! {
    pub fn setups()(
        apps in vec(apps(), 1..=NAMES.len()),
        budgets in [rules(), rules()],
        spare_quota in option::weighted(0.2, 0..3usize),
        busy in weighted(0.3),
        headroom in option::weighted(0.15, 1..12u32),
        limits_cpu in weighted(0.2),
    ) -> Setup {
        Setup { apps, budgets, spare_quota, busy, headroom, limits_cpu }
    }
}

impl Setup {
    pub fn build(&self) -> World {
        let mut world = World::empty();
        world.size_nodes([64; 4]);
        // There, a hint moves every workload.
        world.edit_node(NODES[0], |node| node.provider_id = "gce:".into());
        world.policy.pools.avoid_for = HumanDuration::seconds(100);
        world.most_cpu = self.limits_cpu.then_some(CPU_LIMIT);
        if let Some(most) = self.headroom {
            world.hold_headroom(json!({"max": {"cpu": most}}));
        }
        for (name, app) in NAMES.into_iter().zip(&self.apps) {
            app.add_to(&mut world, name);
        }
        for (name, rule) in BUDGETS.into_iter().zip(self.budgets) {
            let selector = Selector::equal_to(&[("budget".into(), name.into())].into());
            world.add_budget_over(name, selector, rule);
        }
        let pods = world.truth.pods.iter().count();
        world.quota = self.spare_quota.map(|spare| pods + spare);
        world.hooks_answer = !self.busy;
        world.catch_up();
        world
    }
}

impl AppSetup {
    fn add_to(&self, world: &mut World, name: &'static str) {
        let index = world.add_app(name, self.kind, &self.nodes, &self.annotations);
        world.edit_pods_of(index, |pod| {
            pod.hook_port = self.has_hook.then_some(9797);
            pod.labels = with(&pod.labels, "budget", self.budget);
        });

        world.size_app(index, 1);
        let app = &mut world.apps[index];
        app.start_up = app.start_up.filter(|_| !self.broken);
        app.most_replicas = self.most_extra.map_or(u32::MAX, |extra| app.wanted + extra);
    }
}
