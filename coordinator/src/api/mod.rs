//! Everything that predrain stores in the API server. Later releases must keep reading all of it.

mod interruption;
pub mod marks;
mod surge;

pub use interruption::*;
pub use surge::*;

/// The field manager of every write, and the name of the Lease.
pub const MANAGER: &str = "predrain";

/// The definitions that the chart installs, by file name.
#[cfg(test)]
fn definitions() -> [(&'static str, serde_json::Value); 2] {
    use kube::CustomResourceExt;
    [("interruption.yaml", Interruption::crd()), ("surge.yaml", Surge::crd())]
        .map(|(file, definition)| (file, serde_json::to_value(definition).unwrap()))
}

#[cfg(test)]
mod tests {
    use std::{env, fs, path::Path};

    #[test]
    fn the_charts_definitions_match_the_types() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/predrain/crds");
        for (file, definition) in super::definitions() {
            let yaml = serde_saphyr::to_string(&definition).unwrap();
            let generated =
                format!("# Generated from coordinator/src/api: UPDATE=1 cargo test --lib api\n{yaml}");
            if env::var_os("UPDATE").is_some() {
                fs::write(folder.join(file), &generated).unwrap();
            }
            let stored = fs::read_to_string(folder.join(file)).unwrap();
            assert!(stored == generated, "crds/{file} is out of date: run UPDATE=1 cargo test --lib api");
        }
    }
}
