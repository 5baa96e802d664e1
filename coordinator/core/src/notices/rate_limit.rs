//! Keeps a flapping or noisy source from flooding the API server or a chat room.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::time::Moment;

/// A token bucket for each key: `burst` tokens at first, and one more every `interval`.
pub struct RateLimit<K> {
    burst: u32,
    interval: Duration,
    /// When each key's bucket is full again.
    full_at: BTreeMap<K, Timestamp>,
}

impl<K: Ord> RateLimit<K> {
    /// For a source's requests to the API server. No real event changes ten times within minutes. Put the cause in the
    /// key, so that noise about one cause cannot delay a more severe one.
    pub fn for_api_writes() -> Self {
        Self::new(10, Duration::from_secs(30))
    }

    /// For messages to people.
    pub fn for_notifications() -> Self {
        Self::new(3, Duration::from_mins(10))
    }

    fn new(burst: u32, interval: Duration) -> Self {
        Self {
            burst,
            interval,
            full_at: BTreeMap::new(),
        }
    }

    /// How long until the key has a token.
    pub fn wait(&self, key: &K, now: Timestamp) -> Duration {
        self.refill_time(key, now)
            .saturating_sub(self.interval * (self.burst - 1))
    }

    pub fn spend(&mut self, key: K, now: Timestamp) {
        let full_at = now.plus(self.refill_time(&key, now) + self.interval);
        self.full_at.retain(|_, time| *time > now);
        self.full_at.insert(key, full_at);
    }

    /// Spends a token if the key has one now.
    pub fn take(&mut self, key: K, now: Timestamp) -> bool {
        let has_token = self.wait(&key, now).is_zero();
        if has_token {
            self.spend(key, now);
        }
        has_token
    }

    /// Longer than a whole refill means that the clock was set back, which must not silence a source.
    fn refill_time(&self, key: &K, now: Timestamp) -> Duration {
        let refill_time = self.full_at.get(key).map(|time| time.after(now));
        refill_time
            .filter(|refill_time| *refill_time <= self.interval * self.burst)
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn second(count: i64) -> Timestamp {
        Timestamp::from_second(count).unwrap()
    }

    #[test]
    fn a_noisy_key_is_slowed_and_no_other() {
        let mut rate_limit = RateLimit::for_notifications();
        let turns: Vec<_> = (0..1300)
            .filter(|at| rate_limit.take("noisy", second(*at)))
            .collect();
        assert_eq!(turns, [0, 1, 2, 600, 1200]);
        assert!(rate_limit.take("quiet", second(1300)));
        assert!(
            rate_limit.take("noisy", second(-9000)),
            "the clock was set back"
        );
    }

    #[test]
    fn a_key_that_has_rested_takes_no_memory() {
        let mut rate_limit = RateLimit::for_api_writes();
        (0..1000).for_each(|key| rate_limit.spend(key, second(key)));
        assert_eq!(rate_limit.full_at.len(), 30);
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn turns_are_bounded_and_the_next_is_never_far(pauses in prop::collection::vec(0..20i64, 1..200)) {
            let (mut rate_limit, mut now, mut turns) = (RateLimit::for_api_writes(), 0, 0);
            for pause in pauses {
                now += pause;
                turns += i64::from(rate_limit.take((), second(now)));
                prop_assert!(turns <= 10 + now / 30);
                let wait = rate_limit.wait(&(), second(now));
                prop_assert!(wait <= Duration::from_secs(30));
                prop_assert!(rate_limit.wait(&(), second(now).plus(wait)).is_zero());
            }
        }
    }
}
