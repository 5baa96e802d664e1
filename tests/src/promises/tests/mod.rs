//! A checker that finds nothing passes every scenario, so these show it each promise being broken.

mod excuses;
mod story;

use serde_json::{Value, json};

use self::story::{OWNER, PREDRAIN, Story};

#[test]
fn a_whole_surge_breaks_nothing() {
    Story::begin()
        .scale(PREDRAIN, 2)
        .start("new", "node2")
        .remove("old")
        .scale(PREDRAIN, 1)
        .breaks(&[]);
}

#[test]
fn evicting_first_is_a_dip() {
    Story::begin().remove("old").breaks(&["No dip"]);
}

#[test]
fn scaling_back_onto_the_replacement_is_a_dip() {
    let mut story = Story::begin();
    story
        .scale(PREDRAIN, 2)
        .start("new", "node2")
        .remove("old")
        .scale(PREDRAIN, 1)
        .remove("new")
        .breaks(&["No dip"]);
}

#[test]
fn an_eviction_that_outlasts_its_notice_is_judged_by_the_pods_that_there_were_at_the_notice() {
    let by_uid = json!({"deleteOptions": {"preconditions": {"uid": "old"}}});
    for (sent_at, is_replaced, expected) in [
        (1, true, &[][..]),
        (1, false, &["No dip"]),
        (3, true, &["No dip"]),
    ] {
        let mut story = Story::begin();
        if is_replaced {
            story.start("new", "node2");
        }
        story
            .at(sent_at)
            .call(PREDRAIN, "create", "pods/eviction", by_uid.clone());
        story.at(2).end_notice().scale(OWNER, 2);
        story.at(4).remove("old").breaks(expected);
    }
}

#[test]
fn what_the_scenario_does_itself_is_no_dip() {
    Story::begin().scale(OWNER, 0).remove("old").breaks(&[]);
    Story::begin()
        .call(OWNER, "delete", "pods", Value::Null)
        .remove("old")
        .breaks(&[]);
    Story::begin()
        .cut_power(false)
        .start("old", "node1")
        .remove("old")
        .breaks(&[]);
}

#[test]
fn a_pod_that_is_there_at_the_deadline_is_a_dip() {
    Story::begin().cut_power(true).breaks(&["No dip"]);
}

#[test]
fn replicas_must_end_as_the_owner_last_set_them() {
    let mut story = Story::begin();
    story
        .scale(PREDRAIN, 2)
        .start("new", "node2")
        .remove("old")
        .breaks(&["No trace"]);
    story.scale(OWNER, 6).breaks(&[]);
    story.scale(PREDRAIN, 1).breaks(&["No trace"]);
}

#[test]
fn an_owner_who_applies_the_surged_count_makes_it_theirs() {
    let claim = json!([{"manager": "owner", "fieldsV1": {"f:spec": {"f:replicas": {}}}}]);
    let mut story = Story::begin();
    story.scale(PREDRAIN, 2).write(
        OWNER,
        "statefulsets",
        "web",
        json!({"metadata": {"managedFields": claim}}),
    );
    story.end_notice().breaks(&[]);
    story.scale(PREDRAIN, 1).breaks(&["No trace"]);
}

#[test]
fn a_cordon_may_last_only_as_long_as_the_notice() {
    let mut story = Story::begin();
    story
        .write(
            PREDRAIN,
            "nodes",
            "node1",
            json!({"spec": {"unschedulable": true}}),
        )
        .breaks(&[]);
    story.end_notice().breaks(&["No trace"]);
    story
        .write(
            PREDRAIN,
            "nodes",
            "node1",
            json!({"spec": {"unschedulable": null}}),
        )
        .breaks(&[]);
}

#[test]
fn undoing_someone_elses_cordon_is_a_trace() {
    let mut story = Story::begin();
    story
        .write(
            OWNER,
            "nodes",
            "node1",
            json!({"spec": {"unschedulable": true}}),
        )
        .end_notice();
    story
        .write(
            PREDRAIN,
            "nodes",
            "node1",
            json!({"spec": {"unschedulable": null}}),
        )
        .breaks(&["No trace"]);
}

#[test]
fn leftover_surges_field_ownership_and_finalizers_are_found() {
    Story::begin()
        .write(PREDRAIN, "surges", "s", json!({}))
        .end_notice()
        .breaks(&["No trace"]);
    let owned = json!({"metadata": {"managedFields": [{"manager": "predrain"}]}});
    Story::begin()
        .write(PREDRAIN, "statefulsets", "web", owned)
        .end_notice()
        .breaks(&["No trace"]);
    let held = json!({"metadata": {"finalizers": ["predrain.dev/hold"]}});
    Story::begin()
        .write(PREDRAIN, "pods", "old", held)
        .breaks(&["No finalizers"]);
}

#[test]
fn pods_go_by_eviction_and_by_uid() {
    let by_uid = json!({"preconditions": {"uid": "old"}});
    Story::begin()
        .call(
            PREDRAIN,
            "create",
            "pods/eviction",
            json!({"deleteOptions": by_uid}),
        )
        .breaks(&[]);
    Story::begin()
        .call(PREDRAIN, "create", "pods/eviction", json!({}))
        .breaks(&["Budgets hold"]);
    let mut story = Story::begin();
    story
        .call(PREDRAIN, "delete", "pods", by_uid)
        .breaks(&["Budgets hold"]);
    let allowed = json!({"metadata": {"annotations": {"predrain.dev/on-deadline": "delete"}}});
    story
        .write(OWNER, "statefulsets", "web", allowed)
        .breaks(&[]);
}
