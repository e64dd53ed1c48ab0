use crate::{Health, Instance};

/// Which of a service's instances are wanted. By default, all that are fit for traffic.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Selector {
    /// Tags that an instance must all have, in any letter case.
    pub tags: Vec<String>,
    /// Whether critical and draining instances are wanted too.
    pub all: bool,
    /// Whether instances with a warning are left out.
    pub passing_only: bool,
}

impl Selector {
    /// Requires one more tag.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Includes critical and draining instances.
    #[must_use]
    pub fn all(mut self, all: bool) -> Self {
        self.all = all;
        self
    }

    /// Leaves out instances with a warning, as Consul's `?passing` does.
    #[must_use]
    pub fn passing_only(mut self, passing_only: bool) -> Self {
        self.passing_only = passing_only;
        self
    }

    /// Whether `instance` is wanted.
    pub fn matches(&self, instance: &Instance) -> bool {
        self.admits(instance.health, instance.draining, &instance.tags)
    }

    /// Whether an instance in this state and with these tags is wanted.
    pub fn admits(&self, health: Health, draining: bool, tags: &[String]) -> bool {
        let worst_allowed = if self.passing_only { Health::Passing } else { Health::Warning };
        let has = |wanted: &String| tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted));
        (self.all || (health <= worst_allowed && !draining)) && self.tags.iter().all(has)
    }
}
