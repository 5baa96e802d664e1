//! Every decision that predrain makes. This crate has no runtime, no client and no clock.
//!
//! Imports point down this list: the `planner` decides, by the operator's `policy`, from a `snapshot` of the
//! cluster, what to store through the `api`. It knows the scheduler's rules from `scheduling`, and how much room
//! to hold from `headroom`. Beside it, `injection` and `pools` decide what a new pod gets.
//! Above both, a `forecast` says what a notice would do, and `notices` decides what
//! the sources store and answer.

pub mod api;
pub mod forecast;
pub mod headroom;
pub mod injection;
pub mod notices;
mod parallel;
pub mod planner;
pub mod policy;
pub mod pools;
pub mod quantity;
pub mod reachability;
mod scheduling;
pub mod snapshot;
pub mod time;

/// Property tests run the same cases every time, unless `PROPTEST_RNG_SEED` asks for others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let from_environment = Config::default();
    let given = |name| std::env::var_os(name).is_some();
    Config {
        cases: if given("PROPTEST_CASES") {
            from_environment.cases
        } else {
            cases
        },
        rng_seed: if given("PROPTEST_RNG_SEED") {
            from_environment.rng_seed
        } else {
            RngSeed::Fixed(1)
        },
        failure_persistence: None,
        ..from_environment
    }
}
