//! The snapshot's pods and nodes, indexed as the filters need them.
//!
//! Each index is built on first use and lasts for one plan. So a plan that asks nothing costs nothing, and one that
//! asks about hundreds of workloads reads each pod only a few times.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    hash::Hash,
    rc::Rc,
    sync::Arc,
};

use crate::snapshot::{Node, Pod, PodState, PodTerm, Resources, Selector, Snapshot, Tag};

type ByValue<'a, T> = BTreeMap<&'a str, Vec<&'a T>>;

pub struct Cluster<'a> {
    pub(super) snapshot: &'a Snapshot,
    hosts: OnceCell<Vec<Host<'a>>>,
    /// By namespace, or `None` for all, and by label.
    labelled: Memo<(Option<String>, String), ByValue<'a, Pod>>,
    /// By namespace.
    anti_affinity_terms: Memo<String, AntiAffinityTerms<'a>>,
    /// By topology key.
    domains: Memo<String, ByValue<'a, Node>>,
}

/// Anti-affinity terms with their pods, by a label that the term asks for, or under `None` if it asks for none.
pub(super) type AntiAffinityTerms<'a> =
    HashMap<Option<(&'a str, &'a str)>, Vec<(&'a PodTerm, &'a Pod)>>;

pub(super) struct Host<'a> {
    pub node: &'a Node,
    load: OnceCell<Load<'a>>,
}

/// What is on a node, terminating pods included.
pub(super) struct Load<'a> {
    pub pods: Vec<&'a Pod>,
    pub requested: Resources,
    pub has_terminating: bool,
}

impl<'a> Cluster<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            hosts: OnceCell::new(),
            labelled: Memo::new(),
            anti_affinity_terms: Memo::new(),
            domains: Memo::new(),
        }
    }

    pub fn has_nodes(&self) -> bool {
        !self.hosts().is_empty()
    }

    pub(super) fn hosts(&self) -> &[Host<'a>] {
        let host = |node| Host {
            node,
            load: OnceCell::new(),
        };
        self.hosts
            .get_or_init(|| self.snapshot.nodes.iter().map(host).collect())
    }

    pub(super) fn host(&self, name: &str) -> Option<&Host<'a>> {
        let hosts = self.hosts();
        hosts.get(hosts.binary_search_by(|it| it.node.name().cmp(name)).ok()?)
    }

    pub(super) fn load<'h>(&self, host: &'h Host<'a>) -> &'h Load<'a> {
        host.load.get_or_init(|| {
            let pods: Vec<_> = self.snapshot.pods_on(host.node).filter(is_placed).collect();
            Load {
                requested: Resources::sum(pods.iter().map(|pod| &*pod.requests)),
                has_terminating: pods.iter().any(|pod| !pod.is_active()),
                pods,
            }
        })
    }

    /// The scheduled pods that match the selector, in one namespace or in all.
    pub(super) fn selected(&self, namespace: Option<&str>, selector: &Selector) -> Vec<&'a Pod> {
        let mut pods = match self.rarest_label(namespace, selector) {
            None => self.placed_in(namespace),
            Some((key, values)) => {
                let index = self.labelled(namespace, key);
                values
                    .iter()
                    .filter_map(|it| index.get(it))
                    .flatten()
                    .copied()
                    .collect()
            }
        };
        pods.retain(|pod| selector.selects(&pod.labels));
        pods
    }

    /// The selector's label that the fewest pods have, to keep the search short. Others may match a whole Helm release.
    fn rarest_label<'s>(
        &self,
        namespace: Option<&str>,
        selector: &'s Selector,
    ) -> Option<(&'s str, Vec<&'s str>)> {
        let pods_with = |(key, values): &(&str, Vec<&str>)| -> usize {
            let index = self.labelled(namespace, key);
            values
                .iter()
                .filter_map(|it| index.get(*it))
                .map(Vec::len)
                .sum()
        };
        selector
            .wanted_values()
            .reduce(|a, b| std::cmp::min_by_key(a, b, pods_with))
    }

    fn labelled(&self, namespace: Option<&str>, key: &str) -> Rc<ByValue<'a, Pod>> {
        let index = || by_value(self.placed_in(namespace), |pod| pod.labels.get(key));
        self.labelled
            .get((namespace.map(Into::into), key.into()), index)
    }

    /// The anti-affinity terms that may select pods in this namespace.
    pub(super) fn anti_affinity_terms(&self, namespace: &str) -> Rc<AntiAffinityTerms<'a>> {
        self.anti_affinity_terms.get(namespace.into(), || {
            let others = self.snapshot.pods.tagged(Tag::RepelsAcrossNamespaces);
            let others = others
                .filter(is_placed)
                .filter(|pod| pod.namespace() != namespace);
            let mut index = AntiAffinityTerms::new();
            let mut pods = self.placed_in(Some(namespace));
            pods.extend(others);
            for alike in pods.chunk_by(|a, b| Arc::ptr_eq(&a.placement, &b.placement)) {
                for term in &alike[0].placement.anti_affinity {
                    let rarest = |selector| self.rarest_label(Some(namespace), selector);
                    let labels = match term.selector.as_ref().and_then(rarest) {
                        Some((key, values)) => {
                            values.into_iter().map(|it| Some((key, it))).collect()
                        }
                        None => vec![None],
                    };
                    for label in labels {
                        index
                            .entry(label)
                            .or_default()
                            .extend(alike.iter().map(|pod| (term, *pod)));
                    }
                }
            }
            index
        })
    }

    /// Whether the pod could preempt another. It assumes that every cluster has pods of priority 0.
    pub fn may_preempt(&self, pod: &Pod) -> bool {
        let rules = &pod.placement;
        let mut negative = self.snapshot.pods.tagged(Tag::NegativePriority);
        !rules.never_preempts
            && (rules.priority > 0 || negative.any(|it| it.placement.priority < rules.priority))
    }

    /// The nodes, by their value of a label.
    pub(super) fn domains(&self, key: &str) -> Rc<ByValue<'a, Node>> {
        let index = || by_value(self.snapshot.nodes.iter(), |node| node.labels.get(key));
        self.domains.get(key.into(), index)
    }

    fn placed_in(&self, namespace: Option<&str>) -> Vec<&'a Pod> {
        let pods = &self.snapshot.pods;
        match namespace {
            Some(name) => pods.in_namespace(name).filter(is_placed).collect(),
            None => pods.iter().filter(is_placed).collect(),
        }
    }
}

/// The scheduler forgets a pod once it has finished.
fn is_placed(pod: &&Pod) -> bool {
    pod.node.is_some() && pod.state != PodState::Finished
}

fn by_value<'a, T>(
    rows: impl IntoIterator<Item = &'a T>,
    value: impl Fn(&'a T) -> Option<&'a str>,
) -> ByValue<'a, T> {
    let mut index = ByValue::new();
    for (value, row) in rows.into_iter().filter_map(|row| Some((value(row)?, row))) {
        index.entry(value).or_default().push(row);
    }
    index
}

struct Memo<K, V>(RefCell<HashMap<K, Rc<V>>>);

impl<K: Hash + Eq, V> Memo<K, V> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get(&self, key: K, make: impl FnOnce() -> V) -> Rc<V> {
        let mut known = self.0.borrow_mut();
        known.entry(key).or_insert_with(|| make().into()).clone()
    }
}
