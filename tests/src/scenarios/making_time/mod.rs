//! Headroom, the boost, `prepare`, and leaving the failing pool.

mod boost;
mod headroom;
mod hints;

use super::cli::{predrain, says};
use crate::harness::prelude::*;

pub fn all() -> Vec<Scenario> {
    vec![
        scenario!(headroom::headroom_saves_an_app_on_a_full_cluster)
            .takes(100)
            .without_predrain(),
        scenario!(hints::a_hint_moves_the_slow_app_out_of_its_pool)
            .main()
            .without_predrain(),
        scenario!(headroom::room_is_held_where_it_can_be_used_and_a_hint_gives_it_up)
            .takes(40)
            .without_predrain(),
        scenario!(hints::a_hint_leaves_the_place_in_a_quota_to_a_job),
        scenario!(hints::a_job_of_short_pods_does_not_call_a_hint_off),
        scenario!(boost::a_boost_is_put_back_through_a_crash),
    ]
}

async fn until_it_says(lab: &Lab, command: &str, phrases: &[&str]) -> Result<()> {
    until(command, async || {
        says(&predrain(lab, command, 0).await?, phrases)
    })
    .await
}
