//! Renders a message as a receiver's request body. Untrusted text is escaped, so it cannot inject structure or markup.

use anyhow::{Context, ensure};
use minijinja::{Environment, UndefinedBehavior, value::Serde};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    message::Message,
    receiver::{ContentType, Preset, Receiver},
};

/// The most template instructions that one message may run.
const FUEL: u64 = 50_000;
const MAX_BYTES: usize = 256 << 10;

pub fn render(receiver: &Receiver, message: &Message) -> anyhow::Result<String> {
    if let Some(template) = &receiver.template {
        return fill(template, receiver.content_type, message);
    }
    let text = &message.text;
    let body = match receiver.preset {
        None => serde_json::to_value(message)?,
        // Slack reads <…> as a mention or a link even with its markup off.
        Some(Preset::Slack) => {
            json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
        }
        Some(Preset::Teams) => adaptive_card(text),
        // With no parse_mode, the text is plain.
        Some(Preset::Telegram) => {
            json!({"chat_id": receiver.chat_id, "text": text, "link_preview_options": {"is_disabled": true}})
        }
    };
    Ok(body.to_string())
}

/// A TextBlock would read Markdown. A TextRun does not.
fn adaptive_card(text: &str) -> Value {
    let paragraph =
        |line| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]});
    json!({
        "type": "message",
        "attachments": [{
            "contentType": "application/vnd.microsoft.card.adaptive",
            "content": {"type": "AdaptiveCard", "version": "1.2", "body": text.lines().map(paragraph).collect::<Value>()},
        }],
    })
}

fn fill(template: &str, content_type: ContentType, message: &Message) -> anyhow::Result<String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_formatter(move |output, _, value| {
        let text = if value.is_none() {
            String::new()
        } else {
            value.to_string()
        };
        // `tojson` marks its result safe.
        let is_json_already = value.is_safe() && content_type == ContentType::Json;
        Ok(output.write_str(&if is_json_already {
            text
        } else {
            escape(text, content_type)
        })?)
    });
    let body = environment.render_named_str("template", template, Serde(message))?;
    ensure!(
        body.len() <= MAX_BYTES,
        "the result is larger than {} KiB",
        MAX_BYTES >> 10
    );
    if content_type == ContentType::Json {
        serde_json::from_str::<IgnoredAny>(&body).context(
            "the result is not JSON; write \"{{ node }}\" in quotes, or {{ waiting | tojson }} without",
        )?;
    }
    Ok(body)
}

fn escape(text: String, content_type: ContentType) -> String {
    match content_type {
        ContentType::Json => {
            let quoted = Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        }
        ContentType::Form => form_urlencoded::byte_serialize(text.as_bytes()).collect(),
        ContentType::Text => text,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::milestone::Milestone, *};

    fn body(receiver: Receiver, text: &str) -> String {
        render(&receiver, &Message::sample(Milestone::Noticed, text)).unwrap()
    }

    fn preset(preset: Preset, text: &str) -> Value {
        let receiver = Receiver {
            preset: Some(preset),
            chat_id: "-100".into(),
            ..Receiver::default()
        };
        serde_json::from_str(&body(receiver, text)).unwrap()
    }

    #[test]
    fn presets_switch_markup_off() {
        let text = "<!channel> & [a](b)";
        assert_eq!(
            preset(Preset::Slack, text),
            json!({"text": "&lt;!channel&gt; &amp; [a](b)", "mrkdwn": false})
        );
        assert_eq!(
            preset(Preset::Teams, text)["attachments"][0]["content"]["body"],
            json!([{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}])
        );
        assert_eq!(
            preset(Preset::Telegram, text),
            json!({"chat_id": "-100", "text": text, "link_preview_options": {"is_disabled": true}})
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn outside_text_stays_text_in_a_template(text in r#"["\\{}%&=+<>'\n\x00é😀a ]{0,20}"#) {
            let template = r#"{"a": "on {{ node }}{{ deadline }}", "b": {{ waiting | tojson }}}"#;
            let json = body(Receiver { template: Some(template.into()), ..Receiver::default() }, &text);
            let expected = json!({"a": format!("on {text}"), "b": [text]});
            prop_assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), expected);

            let template = Some("a={{ eventID }}&b=1".into());
            let form = body(Receiver { template, content_type: ContentType::Form, ..Receiver::default() }, &text);
            let fields: Vec<_> = form_urlencoded::parse(form.as_bytes()).into_owned().collect();
            prop_assert_eq!(fields, [("a".into(), text), ("b".into(), "1".into())]);
        }
    }
}
