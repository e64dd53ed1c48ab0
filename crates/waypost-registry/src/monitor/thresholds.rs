use std::cmp::Ordering;

use waypost_core::Health;

use crate::model::Probe;

/// Results in a row that were all better, or all worse, than a check's health.
#[derive(Default)]
pub(super) struct Streak {
    better: u32,
    worse: u32,
}

impl Streak {
    /// The health after `result`, or `None` while the result is outvoted by those before it.
    pub fn judge(&mut self, probe: &Probe, health: Health, result: Health) -> Option<Health> {
        *self = match result.cmp(&health) {
            Ordering::Less => Self { better: self.better + 1, worse: 0 },
            Ordering::Greater => Self { better: 0, worse: self.worse + 1 },
            Ordering::Equal => Self::default(),
        };
        if result == health || self.better >= probe.rise || self.worse >= probe.fall {
            *self = Self::default();
            return Some(result);
        }
        probe.warn_after.is_some_and(|count| self.worse >= count.max(1)).then_some(Health::Warning)
    }
}

#[cfg(test)]
mod tests {
    use Health::{Critical, Passing, Warning};

    use super::*;
    use crate::model::Target;

    fn healths(rise: u32, fall: u32, warn_after: Option<u32>, results: &[Health]) -> Vec<Health> {
        let target = Target::Tcp { address: "db".parse().unwrap(), port: 1, tls: false };
        let probe = Probe { rise, fall, warn_after, ..Probe::new(target) };
        let (mut streak, mut health) = (Streak::default(), Passing);
        let mut step = |result| {
            health = streak.judge(&probe, health, result).unwrap_or(health);
            health
        };
        results.iter().copied().map(&mut step).collect()
    }

    #[test]
    fn alternating_results_change_nothing() {
        assert_eq!(healths(1, 3, None, &[Critical, Passing].repeat(4)), [Passing; 8]);
    }

    #[test]
    fn health_moves_only_after_enough_results_in_a_row() {
        let results = [Critical, Critical, Critical, Passing, Critical, Passing, Passing];
        let expected = [Passing, Passing, Critical, Critical, Critical, Critical, Passing];
        assert_eq!(healths(2, 3, None, &results), expected);
    }

    #[test]
    fn a_warning_can_come_on_the_way_down() {
        assert_eq!(healths(1, 4, Some(2), &[Critical; 4]), [Passing, Warning, Warning, Critical]);
    }
}
