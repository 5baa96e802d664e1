//! Lenient parsing of what clouds send: unknown fields are ignored, and dates come in several formats.

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use serde_json::Value;

use crate::notices::signal::Unreadable;

/// The years 2000 to 2199. Other dates are placeholders, such as the year 1 in Go and .NET.
const PLAUSIBLE_SECONDS: std::ops::Range<i64> = 946_684_800..7_258_118_400;

pub(crate) fn json(body: &str) -> Result<Value, Unreadable> {
    serde_json::from_str(body.trim_start_matches('\u{feff}'))
        .map_err(|error| Unreadable::new(format_args!("not JSON: {error}")))
}

/// A field that holds text. An empty one counts as absent.
pub(crate) fn text<'a>(object: &'a Value, field: &str) -> Option<&'a str> {
    object[field]
        .as_str()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

pub(crate) fn required<'a>(object: &'a Value, field: &str) -> Result<&'a str, Unreadable> {
    text(object, field).ok_or_else(|| Unreadable::new(format_args!("no {field}")))
}

/// The text entries of a field that holds a list.
pub(crate) fn texts<'a>(object: &'a Value, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    object[field]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

pub(crate) fn time(object: &Value, field: &str) -> Option<Timestamp> {
    text(object, field).and_then(date)
}

/// RFC 3339, or RFC 1123 with or without its weekday and the day's leading zero.
pub(crate) fn date(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    let parsed = text.parse().or_else(|_| {
        DateTimeParser::new()
            .relaxed_weekday(true)
            .parse_timestamp(text)
    });
    parsed
        .ok()
        .filter(|time: &Timestamp| PLAUSIBLE_SECONDS.contains(&time.as_second()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sources::testing::{at, seeded};

    #[test]
    fn every_cloud_s_date_style_is_read() {
        for style in [
            "2027-03-09T06:00:00Z",
            "2027-03-09T06:00:00.0000000Z",
            "2027-03-08T22:00:00-08:00",
            "9 Mar 2027 06:00:00 GMT",
            "09 Mar 2027 06:00:00 GMT",
            "Tue, 9 Mar 2027 06:00:00 GMT",
            "Tue, 09 Mar 2027 06:00:00 UTC",
            " Fri, 09 Mar 2027 06:00:00 GMT\n",
        ] {
            assert_eq!(date(style), Some(at("2027-03-09T06:00:00Z")), "{style}");
        }
    }

    #[test]
    fn placeholders_are_not_dates() {
        for placeholder in [
            "",
            "soon",
            "0001-01-01T00:00:00Z",
            "1970-01-01T00:00:00Z",
            "9999-01-01T00:00:00Z",
        ] {
            assert_eq!(date(placeholder), None, "{placeholder}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_date_survives_each_style(second in PLAUSIBLE_SECONDS) {
            let time = Timestamp::from_second(second).unwrap();
            for style in ["%Y-%m-%dT%H:%M:%SZ", "%-d %b %Y %H:%M:%S GMT", "%a, %d %b %Y %H:%M:%S GMT"] {
                prop_assert_eq!(date(&time.strftime(style).to_string()), Some(time));
            }
        }
    }
}
