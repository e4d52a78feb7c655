//! Retries and waits, at a rate that suits a cloud's API.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use seatrial_base::retry::Retry;

/// Repeats `attempt`, for up to `timeout`, while `is_retryable` says so, given the error and the time so far.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    attempt: impl Fn() -> F,
    is_retryable: impl Fn(&anyhow::Error, Duration) -> bool,
) -> Result<T> {
    let began = Instant::now();
    Retry::backoff(timeout).run_if(attempt, |error| is_retryable(error, began.elapsed())).await
}

/// Asks until there is an answer. `what` ends the sentence "gave up waiting for".
pub async fn poll<T, F>(what: &str, timeout: Duration, ask: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let answer = Retry::slow_polling(timeout).poll(ask).await?;
    answer.with_context(|| format!("gave up after {} minutes of waiting for {what}", timeout.as_secs() / 60))
}
