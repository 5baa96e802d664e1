//! Keeps imports pointing one way: a top-level module may use only those after it in its crate's list.

use std::{fs, path::Path};

const CONTROLLER: &str =
    "command controller config cli agent webhooks sources executor notifications cluster telemetry";
const CORE: &str = "notices forecast injection planner headroom pools reachability scheduling policy parallel snapshot api quantity time";

/// The first segment of every path that begins with `crate::`, also inside braces.
fn imports(source: &str) -> Vec<&str> {
    fn first_word(text: &str) -> &str {
        let mut words = text
            .trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        words.next().unwrap()
    }
    let mut found = Vec::new();
    for rest in source.split("crate::").skip(1) {
        found.push(first_word(rest));
        let mut depth = 0;
        for (index, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 0 {
                break;
            }
            if depth == 1 && matches!(c, '{' | ',') {
                found.push(first_word(&rest[index + 1..]));
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

fn forbid(path: &Path, above: &[&str]) {
    // Only a test, which opens what a release stored with the whole planner.
    if path.ends_with("api/released") {
        return;
    }
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .for_each(|entry| forbid(&entry.unwrap().path(), above));
    }
    for name in imports(&fs::read_to_string(path).unwrap()) {
        assert!(
            !above.contains(&name),
            "{} imports {name}, which is above it",
            path.display()
        );
    }
}

#[test]
fn imports_point_one_way() {
    for (folder, layers) in [("src", CONTROLLER), ("core/src", CORE)] {
        let layers: Vec<_> = layers.split(' ').collect();
        for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            if !["lib", "main", "bin", "manual"].contains(&name) {
                let place = layers.iter().position(|layer| *layer == name);
                let place = place.unwrap_or_else(|| panic!("give {name} its place in {}", file!()));
                forbid(&path, &layers[..place]);
            }
        }
    }
}

#[test]
fn imports_are_found_in_every_form() {
    let source = "use crate::{a::{x, y}, b,\n c::z,\n}; fn f() { crate::d::g(1, e) }";
    assert_eq!(imports(source), ["a", "b", "c", "d"]);
}
