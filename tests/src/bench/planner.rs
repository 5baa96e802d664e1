//! The planner alone, up to the largest cluster that Kubernetes supports.

use predrain_model::bench::planner::{Figures, measure};

use super::overhead::percentile;

const SIZES: [usize; 3] = [100, 1000, 5000];

pub fn table() -> String {
    let results = SIZES.map(|nodes| {
        println!("Planner: {nodes} nodes");
        measure(nodes)
    });
    let row = |title: &str, cell: &dyn Fn(&Figures) -> f64| {
        let cells: Vec<_> = results
            .iter()
            .map(|it| format!("{:.2} ms", cell(it)))
            .collect();
        format!("| {title} | {} |\n", cells.join(" | "))
    };
    let sizes = SIZES.map(|nodes| format!("{nodes} nodes")).join(" | ");
    let mut text = format!("| | {sizes} |\n|---|{}\n", "---|".repeat(SIZES.len()));
    text += &row("Idle: one plan", &|it| it.idle_plan);
    text += &row("Idle: all plans of a minute", &|it| it.idle_per_minute);
    for (stage, (title, _)) in results[0].stages.iter().enumerate() {
        text += &row(&format!("Median: {title}"), &|it| {
            percentile(&it.stages[stage].1, 50)
        });
    }
    let all = |it: &Figures| Vec::from_iter(it.stages.iter().flat_map(|it| it.1.clone()));
    text += &row("All stages: 99th percentile", &|it| {
        percentile(&all(it), 99)
    });
    text += &row("All stages: slowest", &|it| percentile(&all(it), 100));
    text
}
