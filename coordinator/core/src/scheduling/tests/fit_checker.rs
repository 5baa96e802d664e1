use std::time::Duration;

use proptest::{collection::vec, prelude::*};

use super::*;

const AT_ONCE: Fit = Fit::Room(Duration::ZERO);

fn sized((cpu, memory): (u32, u32)) -> Value {
    json!({"cpu": cpu.to_string(), "memory": memory.to_string()})
}

/// The pods are on `host`, and the other nodes have this much free.
fn cluster(pods: &[(u32, u32)], free: &[(u32, u32)]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    snapshot.nodes.put(node("home", "a", json!({})));
    for (index, size) in free.iter().enumerate() {
        let status = json!({"status": {"allocatable": sized(*size)}});
        snapshot.nodes.put(node(&format!("n{index}"), "a", status));
    }
    for (index, size) in pods.iter().enumerate() {
        let requests = container(json!({"resources": {"requests": sized(*size)}}));
        snapshot
            .pods
            .put(pod(&format!("web-{index}"), "home", &requests));
    }
    snapshot
}

fn fits(snapshot: &Snapshot) -> Vec<Fit> {
    let pods: Vec<_> = snapshot.pods_on(snapshot.node("home").unwrap()).collect();
    FitChecker::new(&Cluster::new(snapshot)).fits(&DrainingNodes::from_iter(["home"]), &pods)
}

#[test]
fn two_pods_need_room_for_two() {
    let two = |free: &[(u32, u32)]| fits(&cluster(&[(2, 1), (2, 1)], free));
    assert_eq!(
        two(&[(3, 9), (1, 9)]),
        vec![Fit::Uncertain { other_pods: 1 }; 2]
    );
    assert_eq!(two(&[(4, 2)]), [AT_ONCE; 2]);
    assert_eq!(two(&[(2, 1), (2, 1)]), [AT_ONCE; 2]);
}

#[test]
fn a_small_pod_can_take_the_only_place_for_a_large_one() {
    let found = fits(&cluster(&[(3, 1), (1, 1)], &[(3, 9), (1, 9)]));
    assert_eq!(found, [Fit::Uncertain { other_pods: 1 }, AT_ONCE]);
}

#[test]
fn one_large_rival_does_not_make_many_small_pods_unsure() {
    let pods = [&[(40, 1)][..], &[(1, 1); 20]].concat();
    let found = fits(&cluster(&pods, &[(20, 99); 5]));
    assert_eq!(found[1..], [AT_ONCE; 20]);
}

#[test]
fn a_placeholder_gives_way_in_the_time_that_it_takes_to_stop() {
    let after = |seconds| Some(Fit::Room(Duration::from_secs(seconds)));
    for (priority, image, grace, expected) in [
        (-9, "registry.k8s.io/pause:3.10", 30, after(0)),
        (-9, "busybox", 0, after(0)),
        (-9, "busybox", 30, after(30)),
        (0, "pause", 0, None),
    ] {
        let mut snapshot = cluster(&[(2, 1)], &[(3, 9)]);
        let holder = container(json!({"image": image, "resources": {"requests": {"cpu": "3"}}}));
        let rank = json!({"spec": {"priority": priority, "terminationGracePeriodSeconds": grace}});
        snapshot
            .pods
            .put(pod("holder", "n0", &merged(holder, &rank)));
        let none = Fit::NoRoom {
            reasons: "1 short of cpu".into(),
            own_node_is_full: true,
        };
        assert_eq!(fits(&snapshot), [expected.unwrap_or(none)], "{image}");
    }
}

/// Whether the others, each placed anywhere that it fits or not yet, can leave the pod no node.
fn can_be_crowded_out(pod: (u32, u32), others: &[(u32, u32)], free: &[(u32, u32)]) -> bool {
    let fits = |pod: (u32, u32), free: (u32, u32)| pod.0 <= free.0 && pod.1 <= free.1;
    let Some((next, rest)) = others.split_first() else {
        return !free.iter().any(|it| fits(pod, *it));
    };
    let mut places = (0..free.len()).filter(|at| fits(*next, free[*at]));
    can_be_crowded_out(pod, rest, free)
        || places.any(|at| {
            let mut free = free.to_vec();
            free[at] = (free[at].0 - next.0, free[at].1 - next.1);
            can_be_crowded_out(pod, rest, &free)
        })
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn no_order_of_scheduling_takes_a_place_that_was_called_sure(
        pods in vec((1..5u32, 1..5u32), 1..6),
        free in vec((1..10u32, 1..10u32), 1..5),
    ) {
        for (index, fit) in fits(&cluster(&pods, &free)).into_iter().enumerate() {
            let mut others = pods.clone();
            let pod = others.remove(index);
            prop_assert!(fit != AT_ONCE || !can_be_crowded_out(pod, &others, &free));
            prop_assert_eq!(matches!(fit, Fit::NoRoom { .. }), can_be_crowded_out(pod, &[], &free));
        }
    }
}
