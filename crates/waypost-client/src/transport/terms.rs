use std::time::Duration;

use http::{HeaderMap, Method};

use super::Route;
use crate::retry::{Attempts, DEFAULT_DEADLINE};

const GRPC_TIMEOUT: &str = "grpc-timeout";

/// What is particular to one call.
pub struct Terms {
    pub(super) is_idempotent: bool,
    pub(super) deadline: Duration,
    /// How long one attempt may take.
    pub(super) patience: Duration,
    /// Whether any answer is the caller's to judge.
    pub(super) is_relayed: bool,
    /// Whether time does not count while the request's body is making headway.
    pub(super) spares_uploads: bool,
    is_grpc_timeout: bool,
}

impl Terms {
    /// For an HTTP request.
    pub fn http(route: &Route, method: &Method) -> Self {
        Self {
            is_idempotent: method.is_idempotent(),
            deadline: route.retrier.deadline().unwrap_or(DEFAULT_DEADLINE),
            patience: route.options.attempt_timeout.unwrap_or(Duration::MAX),
            is_relayed: false,
            spares_uploads: false,
            is_grpc_timeout: false,
        }
    }

    /// For an HTTP request that is made for someone else.
    pub fn relayed_http(route: &Route, method: &Method) -> Self {
        Self { is_relayed: true, spares_uploads: true, ..Self::http(route, method) }
    }

    /// For a gRPC call. It may have no deadline, since a stream can be long in getting its answer.
    pub fn grpc(route: &Route, headers: &HeaderMap, is_idempotent: bool) -> Self {
        let own = Self::relayed_grpc(headers);
        let deadline = route.retrier.deadline().unwrap_or(Duration::MAX).min(own.deadline);
        // The policy's deadline is only for the response to start, so the instance is not told of it.
        let is_grpc_timeout = own.is_grpc_timeout && deadline == own.deadline;
        Self { is_idempotent, deadline, is_grpc_timeout, ..Self::http(route, &Method::POST) }
    }

    /// For a gRPC call that is made for someone else, which goes by its own timeout alone.
    pub fn relayed_grpc(headers: &HeaderMap) -> Self {
        let timeout = grpc_timeout(headers);
        Self {
            is_idempotent: false,
            deadline: timeout.unwrap_or(Duration::MAX),
            patience: Duration::MAX,
            is_relayed: true,
            spares_uploads: false,
            is_grpc_timeout: timeout.is_some(),
        }
    }

    /// Tells a gRPC instance how long is left, rounded up so that the caller's deadline comes first.
    /// Too much for eight digits stays as the caller wrote it.
    pub(super) fn announce<S>(&self, headers: &mut HeaderMap, attempts: &Attempts<'_, S>) {
        if self.is_grpc_timeout
            && let left @ ..100_000_000 = attempts.time_left().as_millis() + 1
            && let Ok(value) = format!("{left}m").parse()
        {
            headers.insert(GRPC_TIMEOUT, value);
        }
    }
}

fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(GRPC_TIMEOUT)?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}
