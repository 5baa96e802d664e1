//! The one answer to "will the replacement be in time?", for the planner, the forecast and the remedies.
//!
//! A `notice` gives the old pod a time to wait, which ends at its `cut_off`. The replacement is in time if its
//! `start_up` leaves no [`shortfall`] in that wait.

mod cut_off;
mod notice;
mod start_up;

pub use self::{
    cut_off::{
        MARGIN, REACTION, TIME_TO_STOP, cut_off, longest_start_up, reserve, shortfall, wait_under,
    },
    notice::Cloud,
    start_up::StartUp,
};
