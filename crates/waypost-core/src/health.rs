use std::fmt;

use serde::{Deserialize, Serialize};

/// How well an instance is. The order runs from best to worst, so `max` picks the worst.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// Every check passes.
    #[default]
    Passing,
    /// Still fit for traffic, at its warning weight.
    Warning,
    /// Gets no traffic.
    Critical,
}

impl Health {
    /// The word for it in both APIs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passing => "passing",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
