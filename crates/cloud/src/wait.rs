//! Waits at a rate that suits a cloud's API.

use std::time::Duration;

use anyhow::{Context, Result};
use seatrial_base::retry::Retry;

/// Polls `ask` until it returns a value. `what` completes the timeout's message, after "waiting for".
pub async fn poll<T, F>(what: &str, timeout: Duration, ask: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let answer = Retry::slow_polling(timeout).poll(ask).await?;
    answer.with_context(|| format!("gave up after {} minutes of waiting for {what}", timeout.as_secs() / 60))
}
