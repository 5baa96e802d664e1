//! The label selectors in the configuration.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value, json};

use crate::snapshot::{Namespace, Selector};

const FIELDS: &[&str] = &["matchLabels", "matchExpressions"];

/// A namespace that isn't in the cache yet matches only the empty selector, since any other may be meant to exclude it.
pub fn selects_namespace(selector: &Selector, namespace: Option<&Namespace>) -> bool {
    namespace.map_or(selector.is_empty(), |it| selector.selects(&it.labels))
}

pub fn selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
    let fields = Option::<Map<_, _>>::deserialize(deserializer)?.unwrap_or_default();
    // `LabelSelector` skips unknown keys, so a typo would leave it empty, and it would select everything.
    if let Some(key) = fields.keys().find(|key| !FIELDS.contains(&key.as_str())) {
        return Err(de::Error::unknown_field(key, FIELDS));
    }
    let selector: LabelSelector =
        serde_json::from_value(fields.into()).map_err(de::Error::custom)?;
    selector.try_into().map_err(de::Error::custom)
}

/// A label selector, or plain labels as in a pod's `nodeSelector`.
pub fn node_selector<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Selector>, D::Error> {
    let fields = Option::<Map<_, _>>::deserialize(from)?.unwrap_or_default();
    if fields.is_empty() {
        return Ok(None);
    }
    let fields = if fields.values().all(Value::is_string) {
        json!({"matchLabels": fields})
    } else {
        fields.into()
    };
    selector(fields).map(Some).map_err(de::Error::custom)
}
