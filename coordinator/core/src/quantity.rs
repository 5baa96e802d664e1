//! Kubernetes quantities, such as `100m` or `1.5Gi`, as numbers.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

const SUFFIXES: [(&str, f64); 13] = [
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
];

pub fn amount(Quantity(text): &Quantity) -> Option<f64> {
    let scaled = SUFFIXES
        .iter()
        .find_map(|(suffix, scale)| Some((text.strip_suffix(suffix)?, *scale)));
    let (number, scale) = scaled.unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * scale)
}

/// Formats an amount in thousandths as a quantity, such as `500m` or `2Gi`.
pub fn text(thousandths: i64) -> String {
    let units = [("Gi", 1000 << 30), ("Mi", 1000 << 20), ("", 1000)];
    let exact = units
        .iter()
        .find(|(_, size)| thousandths != 0 && thousandths % size == 0);
    exact.map_or(format!("{thousandths}m"), |(unit, size)| {
        format!("{}{unit}", thousandths / size)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn an_amount_reads_back_as_it_was_written(count in 0..100_000i64, unit in prop::sample::select(&[1, 1000, 1000 << 20][..])) {
            let read = amount(&Quantity(text(count * unit))).map(|it| (it * 1000.0).round() as i64);
            prop_assert_eq!(read, Some(count * unit));
        }
    }
}
