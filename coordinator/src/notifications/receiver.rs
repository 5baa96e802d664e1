//! The `notifications` section of the configuration.

use std::collections::BTreeMap;

use http::HeaderValue;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::milestone::Milestone;
use crate::time::HumanDuration;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Notifications {
    pub(super) cluster_name: String,
    pub(super) receivers: Vec<Receiver>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Receiver {
    pub name: String,
    /// The Secret that the chart mounts for this receiver.
    pub secret: String,
    pub url_key: String,
    pub preset: Option<Preset>,
    #[serde(rename = "chatID", deserialize_with = "text_or_number")]
    pub chat_id: String,
    pub template: Option<String>,
    pub content_type: ContentType,
    pub headers: BTreeMap<String, String>,
    pub proxy: Option<String>,
    pub events: Option<Vec<Milestone>>,
    pub timeout: HumanDuration,
    pub retries: u32,
}

impl Receiver {
    pub fn wants(&self, milestone: Milestone) -> bool {
        self.events.iter().all(|events| events.contains(&milestone))
    }
}

impl Default for Receiver {
    fn default() -> Self {
        Self {
            name: String::new(),
            secret: String::new(),
            url_key: "url".into(),
            preset: None,
            chat_id: String::new(),
            template: None,
            content_type: ContentType::Json,
            headers: BTreeMap::new(),
            proxy: None,
            events: None,
            timeout: HumanDuration::seconds(10),
            retries: 5,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Preset {
    Slack,
    Teams,
    Telegram,
}

/// Only the types whose escaping is known.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(super) enum ContentType {
    #[serde(rename = "application/json")]
    Json,
    #[serde(rename = "application/x-www-form-urlencoded")]
    Form,
    #[serde(rename = "text/plain")]
    Text,
}

impl ContentType {
    pub fn header(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Json => "application/json",
            Self::Form => "application/x-www-form-urlencoded",
            Self::Text => "text/plain; charset=utf-8",
        })
    }
}

fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => Ok(text),
        // Helm keeps numbers as floats, and may write a long one with an exponent.
        Value::Number(number) => Ok(format!("{:.0}", number.as_f64().unwrap_or_default())),
        _ => Err(serde::de::Error::custom("expected a number or a @name")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chat_id_may_be_a_number() {
        for id in ["-1001234567890", "-1.00123456789e+12", "'-1001234567890'"] {
            let receiver: Receiver = serde_saphyr::from_str(&format!("chatID: {id}")).unwrap();
            assert_eq!(receiver.chat_id, "-1001234567890");
        }
    }
}
