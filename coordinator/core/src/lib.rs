//! Every decision that predrain makes. This crate has no runtime, no client and no clock.
//!
//! It exists so that the compiler keeps I/O out of the decisions. It has no stable interface, and `predrain` depends on
//! exactly one version of it.

#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod forecast;
#[doc(hidden)]
pub mod headroom;
#[doc(hidden)]
pub mod injection;
#[doc(hidden)]
pub mod notices;

#[doc(hidden)]
pub mod pacing;
#[doc(hidden)]
pub mod planner;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod pools;
#[doc(hidden)]
pub mod quantity;
#[doc(hidden)]
pub mod reachability;
mod scheduling;
#[doc(hidden)]
pub mod snapshot;
#[doc(hidden)]
pub mod time;
#[doc(hidden)]
pub mod timing;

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
