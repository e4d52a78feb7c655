//! Waits for the cluster to reach a state, and gives up early on a permanent error.

use std::time::{Duration, Instant};

use anyhow::Result;
use seatrial_base::find_cause;
use seatrial_base::retry::Retry;

use crate::error::Error;

pub const SHORT: Duration = Duration::from_secs(60);
pub const LONG: Duration = Duration::from_secs(300);

/// A new API server denies requests until it has made its RBAC roles, and a changed admission policy applies only
/// after a moment. A denial that lasts longer than this is final.
const DENIAL_GRACE: Duration = Duration::from_secs(20);

/// Retries `check` until it passes. Any error that does not come from the API means "not yet".
pub async fn until<T, F: Future<Output = Result<T>>>(timeout: Duration, check: impl Fn() -> F) -> Result<T> {
    let began = Instant::now();
    let mut denied_since = None;
    let outcome =
        Retry::polling(timeout).run_if(check, |error| should_wait(error, &mut denied_since, Instant::now())).await;
    outcome.map_err(|error| {
        if began.elapsed() < timeout { error } else { error.context(format!("after {} s", timeout.as_secs())) }
    })
}

fn should_wait(error: &anyhow::Error, denied_since: &mut Option<Instant>, now: Instant) -> bool {
    let cause = find_cause::<Error>(error);
    match cause.filter(|cause| !cause.is_retryable() && !cause.is_not_found() && !cause.is_conflict()) {
        None => {
            *denied_since = None;
            true
        }
        Some(Error::Refused(_)) => now - *denied_since.get_or_insert(now) < DENIAL_GRACE,
        Some(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::tests::{refused, wrong_ca};

    /// Whether the wait goes on after each error, when they come 15 seconds apart.
    fn verdicts<const N: usize>(errors: [Error; N]) -> [bool; N] {
        let mut now = Instant::now();
        let mut denied_since = None;
        errors.map(|error| {
            now += Duration::from_secs(15);
            should_wait(&anyhow::Error::from(error).context("a step"), &mut denied_since, now)
        })
    }

    #[test]
    fn a_denial_is_final_once_it_has_lasted() {
        assert_eq!(verdicts([403, 403, 403].map(refused)), [true, true, false]);
        assert_eq!(verdicts([422, 422, 422].map(refused)), [true, true, false]);
        assert_eq!(verdicts([403, 403, 503, 403].map(refused)), [true; 4]);
    }

    #[test]
    fn a_missing_object_is_waited_for_and_a_wrong_ca_is_not() {
        assert_eq!(verdicts([404, 404, 404].map(refused)), [true; 3]);
        assert_eq!(verdicts([wrong_ca()]), [false]);
    }
}
