//! Finding the rows whose selectors pick some labels, without trying each row of the namespace.
//!
//! The labels that a selector requires, in the order of their keys, are a path. A row is tagged with the end of its path and
//! with each step on the way, so a search follows only those combinations of a pod's labels that some selector has.

use super::{
    Row, Table, Tag,
    labels::{Labels, Selector},
};

pub(super) fn tags(namespace: &str, selector: &Selector) -> Vec<Tag> {
    let (mut tags, mut path) = (Vec::new(), Tag::hash(namespace));
    for label in selector.required_labels() {
        tags.push(Tag::RefersBelow(path));
        path = Tag::hash((path, label));
    }
    tags.push(Tag::RefersTo(path));
    tags
}

/// All the rows that select the labels, by name, and a few that do not.
pub(super) fn candidates<'a, T: Row>(
    table: &'a Table<T>,
    namespace: &str,
    labels: &Labels,
) -> Vec<&'a T> {
    let mut labels: Vec<_> = labels.iter().collect();
    labels.sort_unstable();
    let (mut found, mut paths) = (Vec::new(), vec![(Tag::hash(namespace), 0)]);
    while let Some((path, used)) = paths.pop() {
        found.extend(table.tagged(Tag::RefersTo(path)));
        if table.tagged(Tag::RefersBelow(path)).next().is_some() {
            let rest = labels.iter().enumerate().skip(used);
            paths.extend(rest.map(|(index, label)| (Tag::hash((path, *label)), index + 1)));
        }
    }
    found.retain(|row| &*row.meta().key.namespace == namespace);
    found.sort_by_key(|row| &row.meta().key);
    found
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{core::v1 as core, policy::v1::PodDisruptionBudget};
    use proptest::{collection, prelude::*, sample::select};
    use serde_json::{from_value, json};

    use crate::snapshot::{Pod, Snapshot};

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn the_index_finds_the_budgets_that_a_scan_does(
            labels in collection::btree_map("[a-c]", "[xy]", 0..4),
            selectors in collection::vec((
                collection::btree_map("[a-c]", "[xy]", 0..3),
                collection::vec(("[a-c]", select(&["In", "NotIn"][..]), collection::vec("[xy]", 1..3)), 0..3),
                "[mn]",
            ), 0..12),
        ) {
            let mut snapshot = Snapshot::default();
            for (index, (equal, terms, namespace)) in selectors.iter().enumerate() {
                let terms: Vec<_> = terms.iter().map(|it| json!({"key": it.0, "operator": it.1, "values": it.2})).collect();
                snapshot.budgets.extend(from_value::<PodDisruptionBudget>(json!({
                    "metadata": {"namespace": namespace, "name": index.to_string()},
                    "spec": {"selector": {"matchLabels": equal, "matchExpressions": terms}},
                })));
            }
            let pod: Pod = from_value::<core::Pod>(json!({"metadata": {"namespace": "n", "labels": labels}})).unwrap().into();
            let scanned = snapshot.budgets.in_namespace("n").filter(|it| it.covers(&pod));
            prop_assert!(snapshot.budgets_of(&pod).map(|it| &it.meta.key).eq(scanned.map(|it| &it.meta.key)));
        }
    }
}
