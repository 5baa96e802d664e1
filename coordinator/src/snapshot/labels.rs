//! Labels and annotations in a compact form, and the selectors that pick them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Expression;

/// The labels by which a ReplicaSet tells its pods from those of its siblings.
pub const HASH_LABELS: [&str; 2] = ["pod-template-hash", "rollouts-pod-template-hash"];

type Map = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Box<[(Box<str>, Box<str>)]>);

impl Labels {
    pub fn all(map: &Option<Map>) -> Self {
        Self::only(map, |_| true)
    }

    pub fn only(map: &Option<Map>, keep: impl Fn(&str) -> bool) -> Self {
        map.iter()
            .flatten()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .filter(|(key, _)| keep(key))
            .collect()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(found, _)| *found == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<Expression>);

impl Selector {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.0.iter().all(|term| match term {
            Expression::In(key, values) => labels.get(key).is_some_and(|value| values.contains(value)),
            Expression::NotIn(key, values) => labels.get(key).is_none_or(|value| !values.contains(value)),
            Expression::Equal(key, value) => labels.get(key) == Some(value),
            Expression::NotEqual(key, value) => labels.get(key) != Some(value),
            Expression::Exists(key) => labels.get(key).is_some(),
            Expression::DoesNotExist(key) => labels.get(key).is_none(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether removing the label `key` changes the outcome.
    pub fn depends_on(&self, key: &str, labels: &Labels) -> bool {
        self.selects(labels) != self.selects(&labels.iter().filter(|(found, _)| *found != key).collect())
    }

    pub fn equal_to(labels: &Map) -> Self {
        Self(labels.iter().map(|(key, value)| Expression::Equal(key.clone(), value.clone())).collect())
    }
}

impl TryFrom<LabelSelector> for Selector {
    type Error = kube::core::ParseExpressionError;

    fn try_from(selector: LabelSelector) -> Result<Self, Self::Error> {
        Ok(Self(kube::core::Selector::try_from(selector)?.into_iter().collect()))
    }
}
