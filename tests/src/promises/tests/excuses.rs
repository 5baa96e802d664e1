//! Events that are wrong, borrowed or untrue, each beside the one that does excuse the dip.

use serde_json::{Value, json};

use super::story::{KUBERNETES, OWNER, PREDRAIN, Story, at};

const DIP: &[&str] = &["No dip"];
const KEPT: &[&str] = &[];

impl Story {
    fn say(&mut self, about: &str, reason: &str, message: &str) -> &mut Self {
        let event = json!({"reason": reason, "message": message,
            "involvedObject": {"uid": about}, "source": {"component": "predrain"}});
        let name = format!("{reason} {message} {}", self.now());
        self.write(PREDRAIN, "events", &name, event)
    }

    /// `old` goes, with an Event that names it.
    fn evict(&mut self, reason: &str, because: &str) -> &mut Self {
        self.say("web", reason, &format!("Pod old goes, as {because}"))
            .remove("old")
    }

    fn notice(&mut self, spec: Value) -> &mut Self {
        self.write(OWNER, "interruptions", "spot", json!({"spec": spec}))
    }

    fn old(&mut self, patch: Value) -> &mut Self {
        self.write(KUBERNETES, "pods", "old", patch)
    }

    fn give_up(&mut self, pod: &str, because: &str) -> &mut Self {
        let spec =
            json!({"startedAt": at(0), "pods": [{"uid": pod}], "gaveUp": {"at": self.now()}});
        let surge = json!({"metadata": {"ownerReferences": [{"uid": "web"}]}, "spec": spec});
        self.write(PREDRAIN, "surges", "surge", surge)
            .say("web", "SurgeAbandoned", because)
    }

    fn end_surge(&mut self) -> &mut Self {
        self.write(PREDRAIN, "surges", "surge", json!({}))
            .for_good()
    }

    fn abandon(&mut self, because: &str) -> &mut Self {
        self.give_up("old", because).remove("old").end_surge()
    }

    fn fail_to_create(&mut self, status: &str) -> &mut Self {
        let conditions = json!([{"type": "ReplicaFailure", "status": status}]);
        let patch = json!({"status": {"conditions": conditions}});
        self.write(KUBERNETES, "replicasets", "web", patch)
    }
}

/// The cut-off is at 87 s.
fn preempted() -> Story {
    let mut story = Story::begin();
    story.notice(json!({"deadline": at(120)}));
    story
}

/// As `preempted`, with a second pod on the node, `twin`.
fn pair() -> Story {
    let mut story = Story::begin();
    story.end_notice().scale(OWNER, 2).start("twin", "node1");
    let notice = json!({"spec": {"nodeName": "node1", "deadline": at(120)}});
    story.write(OWNER, "interruptions", "next", notice);
    story
}

fn replica_set() -> Story {
    Story::with("replicasets", json!({"kind": "ReplicaSet"}))
}

fn rollout(status: Value) -> Story {
    let kind = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "status": status});
    Story::with("rollouts", kind)
}

#[test]
fn an_event_of_another_reason_workload_or_pod_excuses_nothing() {
    for (about, reason, message, found) in [
        ("web", "CutOffReached", "so pod old goes", KEPT),
        ("web", "Evicted", "so pod old goes", DIP),
        ("api", "CutOffReached", "so pod old goes", DIP),
        ("web", "CutOffReached", "so pod old-2 goes", DIP),
    ] {
        let mut story = preempted();
        story.at(90).say(about, reason, message);
        story.remove("old").breaks(found);
    }
}

#[test]
fn each_pod_needs_an_event_of_its_own() {
    let mut story = pair();
    story.at(90).evict("CutOffReached", "").breaks(KEPT);
    story.remove("twin").breaks(DIP);
}

#[test]
fn pods_that_go_together_may_land_in_either_order() {
    for (twin_goes, found) in [(91, KEPT), (100, DIP)] {
        let mut story = pair();
        story
            .start("new", "node2")
            .at(90)
            .evict("CutOffReached", "");
        story.at(twin_goes).remove("twin").breaks(found);
    }
}

#[test]
fn only_a_rollout_may_take_the_pod_that_an_excused_one_left_behind() {
    for (labels, found) in [
        (json!({"pod-template-hash": "next"}), KEPT),
        (json!({}), DIP),
    ] {
        let mut story = Story::begin();
        story.end_notice().scale(OWNER, 2).start("other", "node2");
        let notice = json!({"spec": {"nodeName": "node1", "deadline": at(120)}});
        story
            .write(OWNER, "interruptions", "next", notice)
            .start("new", "node3");
        story.write(
            KUBERNETES,
            "pods",
            "new",
            json!({"metadata": {"labels": labels}}),
        );
        story.at(90).evict("CutOffReached", "");
        story.at(91).remove("other").breaks(found);
    }
}

#[test]
fn the_cut_off_follows_the_deadline_rule() {
    let grace = |seconds| json!({"spec": {"terminationGracePeriodSeconds": seconds}});
    let stopping = |handler| json!({"spec": {"containers": [{"lifecycle": {"preStop": handler}}]}});
    let annotated = |key: &str, value| json!({"metadata": {"annotations": {format!("predrain.dev/{key}"): value}}});
    let sleep = stopping(json!({"sleep": {"seconds": 15}}));
    let shell = stopping(json!({"exec": {"command": ["sh", "-c", "sleep 15"]}}));
    for (deadline, patches, cut_off) in [
        (120, vec![], 87),
        (120, vec![grace(60)], 57),
        (30, vec![], 17),
        (
            30,
            vec![grace(33), annotated("template-grace-period", "30")],
            17,
        ),
        (30, vec![sleep.clone()], 7),
        (30, vec![shell], 7),
        (30, vec![sleep, annotated("shutdown-time", "2s")], 25),
    ] {
        for (when, found) in [(cut_off - 1, DIP), (cut_off, KEPT)] {
            let mut story = Story::begin();
            story.notice(json!({"deadline": at(deadline)}));
            for patch in &patches {
                story.old(patch.clone());
            }
            story.at(when).evict("CutOffReached", "").breaks(found);
        }
    }
}

#[test]
fn only_a_deadline_that_moves_the_pod_gives_it_a_cut_off() {
    let is_untrue = |story: &mut Story| story.at(90).evict("CutOffReached", "").breaks(DIP);
    is_untrue(&mut Story::begin());
    is_untrue(preempted().notice(json!({"deadline": at(600)})));
    is_untrue(preempted().notice(json!({"pod": {"uid": "another"}})));
    is_untrue(preempted().end_notice());
    let freeze = json!({"status": {"action": "notify"}});
    is_untrue(preempted().write(PREDRAIN, "interruptions", "spot", freeze));
}

#[test]
fn an_event_that_came_early_does_not_turn_true() {
    let mut story = preempted();
    story.at(10).say("web", "CutOffReached", "pod old");
    story.at(90).remove("old").breaks(DIP);
}

#[test]
fn a_deleted_node_leaves_no_time() {
    let mut story = Story::begin();
    story.write(OWNER, "nodes", "node1", json!({})).for_good();
    story.evict("CutOffReached", "").breaks(KEPT);
}

#[test]
fn a_timeout_counts_from_when_the_interruption_took_effect() {
    let timeout = json!({"metadata": {"annotations": {"predrain.dev/timeout": "1m30s"}}});
    let started = json!({"status": {"startedAt": at(100)}});
    for (when, found) in [(189, DIP), (190, KEPT)] {
        let mut story = Story::with("statefulsets", timeout.clone());
        story.write(PREDRAIN, "interruptions", "spot", started.clone());
        story.at(when).evict("SurgeTimedOut", "").breaks(found);
    }
    for (when, found) in [(79, DIP), (80, KEPT)] {
        let mut story = Story::begin();
        story.notice(json!({"holdUntil": at(80)}));
        story.at(when).evict("SurgeTimedOut", "").breaks(found);
    }
    preempted().at(90).evict("SurgeTimedOut", "").breaks(DIP);
}

#[test]
fn a_timeout_of_zero_may_end_just_before_the_start_is_stored() {
    let timeout = json!({"metadata": {"annotations": {"predrain.dev/timeout": "0"}}});
    let started = json!({"status": {"startedAt": at(100)}});
    for (when, found) in [(80, DIP), (99, KEPT)] {
        let mut story = Story::with("statefulsets", timeout.clone());
        story.write(PREDRAIN, "interruptions", "spot", started.clone());
        story.at(when).evict("SurgeTimedOut", "").breaks(found);
    }
}

#[test]
fn not_surged_needs_the_obstacle_that_it_names() {
    let recreate = || {
        let patch = json!({"kind": "Deployment", "spec": {"strategy": {"type": "Recreate"}}});
        Story::with("deployments", patch)
    };
    let detach = |kind| json!({"kind": kind, "metadata": {"annotations": {"predrain.dev/strategy": "detach"}}});
    let scaled = json!({"metadata": {"annotations": {"predrain.dev/strategy": "scale"}}});
    for (mut story, because, found) in [
        (recreate(), "its strategy is Recreate", KEPT),
        (recreate(), "its maxSurge is 0", DIP),
        (replica_set(), "its strategy is Recreate", DIP),
        (
            Story::with("statefulsets", detach("StatefulSet")),
            "its strategy is detach",
            KEPT,
        ),
        (
            Story::with("replicasets", detach("ReplicaSet")),
            "its strategy is detach",
            DIP,
        ),
        (
            Story::begin(),
            "a StatefulSet is surged only by scale",
            KEPT,
        ),
        (
            Story::with("statefulsets", scaled),
            "a StatefulSet is surged only by scale",
            DIP,
        ),
        (
            rollout(json!({"abort": true})),
            "it is paused or aborted",
            KEPT,
        ),
        (rollout(json!({})), "it is paused or aborted", DIP),
    ] {
        story.evict("NotSurged", because).breaks(found);
    }
}

#[test]
fn unknown_words_fail_even_beside_a_true_obstacle_or_without_a_dip() {
    let both = &["No dip", "Known words"];
    Story::begin()
        .evict("NotSurged", "of something")
        .breaks(both);
    let mut story = replica_set();
    story.fail_to_create("True");
    story.abandon("of something").breaks(both);
    Story::begin()
        .say("web", "NotSurged", "Pod old goes, as of something")
        .breaks(&["Known words"]);
}

#[test]
fn a_volume_is_an_obstacle_only_if_it_attaches_to_one_node() {
    for (mode, found) in [("ReadWriteOnce", KEPT), ("ReadWriteMany", DIP)] {
        let claim = json!({"kind": "PersistentVolumeClaim", "spec": {"accessModes": [mode]}});
        replica_set()
            .write(OWNER, "persistentvolumeclaims", "disk", claim)
            .old(json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "disk"}}]}}))
            .evict("NotSurged", "its volume attaches to one node")
            .breaks(found);
    }
}

#[test]
fn an_abandoned_surge_excuses_only_its_own_pods() {
    let because = "no extra pod can be created";
    for (listed, goes, found) in [("old", 5, KEPT), ("twin", 5, DIP), ("old", 60, DIP)] {
        let mut story = replica_set();
        story.fail_to_create("True").give_up(listed, because);
        story.end_surge().at(goes).remove("old").breaks(found);
    }
}

#[test]
fn an_abandoned_surge_needs_an_obstacle_that_was_still_there() {
    let because = "no extra pod can be created";
    replica_set().abandon(because).breaks(DIP);
    let mut story = replica_set();
    story.fail_to_create("True").at(6).fail_to_create("False");
    story.at(60).abandon(because).breaks(DIP);

    for (code, found) in [(403, KEPT), (409, DIP), (200, DIP)] {
        let mut story = replica_set();
        story.call(PREDRAIN, "patch", "pods", Value::Null);
        story.last_call().code = code;
        story.abandon("detaching its pod was refused").breaks(found);
    }
    for (writer, found) in [(OWNER, KEPT), (PREDRAIN, DIP)] {
        let mut story = Story::begin();
        story.scale(PREDRAIN, 2).scale(writer, 1);
        story.abandon("someone set its replicas to 1").breaks(found);
    }
}

#[test]
fn anti_affinity_is_an_obstacle_only_where_leaving_makes_room() {
    let term = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]});
    let pending = json!({"status": {"conditions": [{"reason": "Unschedulable", "message": "anti-affinity"}]}});
    for (zone, found) in [("a", KEPT), ("b", DIP)] {
        let node = |zone, closed| json!({"metadata": {"labels": {"zone": zone}}, "spec": {"unschedulable": closed}});
        replica_set()
            .write(OWNER, "nodes", "node1", node("a", true))
            .write(OWNER, "nodes", "node2", node(zone, false))
            .old(json!({"spec": {"affinity": {"podAntiAffinity": term}}}))
            .start("new", "")
            .write(KUBERNETES, "pods", "new", pending.clone())
            .abandon("of anti-affinity")
            .breaks(found);
    }
}

#[test]
fn a_custom_owner_is_held_to_the_same_promises() {
    let scale = |story: &mut Story, user, replicas| {
        let answer = json!({"kind": "Scale", "spec": {"replicas": replicas}});
        story.write(user, "rollouts/scale", "web", answer);
    };
    rollout(json!({})).remove("old").breaks(DIP);

    let mut story = rollout(json!({}));
    scale(&mut story, OWNER, 0);
    story.remove("old").breaks(KEPT);

    let mut story = rollout(json!({}));
    story.call(OWNER, "delete", "rollouts", Value::Null);
    story.last_call().name = "web".into();
    story.at(1).remove("old").breaks(KEPT);

    let mut story = rollout(json!({}));
    scale(&mut story, PREDRAIN, 2);
    story.start("new", "node2").remove("old");
    story.breaks(&["No trace"]);
}

#[test]
fn evicting_a_briefly_unready_pod_is_a_dip_while_there_is_time() {
    let unready = json!({"status": {"phase": "Running", "conditions": []}});
    let evicted = json!({"status": {"conditions": [{"reason": "EvictionByEvictionAPI"}]}});
    for (lapses, goes, is_replaced, found) in [
        (6, 8, false, DIP),
        (6, 8, true, KEPT),
        (6, 30, false, KEPT),
        (85, 87, false, KEPT),
    ] {
        let mut story = preempted();
        story.at(lapses).old(unready.clone());
        if is_replaced {
            story.start("new", "node2");
        }
        story
            .at(goes)
            .old(evicted.clone())
            .remove("old")
            .breaks(found);
    }
}

#[test]
fn a_pod_that_has_recovered_counts_again() {
    let mut story = pair();
    story.old(json!({"status": {"conditions": []}}));
    story.at(2).start("old", "node1");
    story.at(30).remove("twin").breaks(DIP);
}
