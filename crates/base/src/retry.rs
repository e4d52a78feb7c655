//! The one way to retry a call or to wait for a condition.

use std::time::Duration;

use anyhow::Result;
use backon::{ExponentialBuilder, Retryable};
use tokio::time::Instant;

/// For how long to try, and with what delays.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    timeout: Duration,
    delays: ExponentialBuilder,
}

impl Retry {
    /// Use this for a condition that should be noticed at once. The delay grows slowly from 50 ms to 2 s.
    pub const fn polling(timeout: Duration) -> Self {
        let delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_factor(1.02);
        Self { timeout, delays: delays.with_max_delay(Duration::from_secs(2)).without_max_times() }
    }

    /// Use this for a slow operation on a rate-limited server. The delay grows from 100 ms to 5 s.
    pub const fn slow_polling(timeout: Duration) -> Self {
        let delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_factor(1.07);
        Self { timeout, delays: delays.with_max_delay(Duration::from_secs(5)).without_max_times() }
    }

    /// Use this for a server that may be overloaded. The delay doubles from 100 ms to 10 s, with jitter.
    pub const fn backoff(timeout: Duration) -> Self {
        let delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_jitter();
        Self { timeout, delays: delays.with_max_delay(Duration::from_secs(10)).without_max_times() }
    }

    /// Retries every error. After the timeout, the last error is the result.
    pub async fn run<T, F: Future<Output = Result<T>>>(self, attempt: impl FnMut() -> F) -> Result<T> {
        self.run_if(attempt, |_| true).await
    }

    /// Retries the errors that `is_retryable` accepts.
    pub async fn run_if<T, F: Future<Output = Result<T>>>(
        self,
        attempt: impl FnMut() -> F,
        mut is_retryable: impl FnMut(&anyhow::Error) -> bool,
    ) -> Result<T> {
        let began = Instant::now();
        attempt.retry(self.delays).when(|error| began.elapsed() < self.timeout && is_retryable(error)).await
    }

    /// Asks until the answer is `Some`. An error ends the wait, and the timeout gives `None`.
    pub async fn poll<T, F: Future<Output = Result<Option<T>>>>(self, ask: impl Fn() -> F) -> Result<Option<T>> {
        let attempt = async || ask().await?.ok_or_else(|| Pending.into());
        match self.run_if(attempt, |error| error.is::<Pending>()).await {
            Err(error) if error.is::<Pending>() => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no answer yet")]
struct Pending;

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use anyhow::{anyhow, bail};

    use super::*;

    const MINUTE: Retry = Retry::polling(Duration::from_secs(60));

    #[tokio::test]
    async fn only_retryable_errors_are_retried() {
        let attempts = Cell::new(0);
        let attempt = async || -> Result<()> {
            attempts.set(attempts.get() + 1);
            Err(if attempts.get() < 3 { Pending.into() } else { anyhow!("refused") })
        };
        let error = MINUTE.run_if(attempt, |error| error.is::<Pending>()).await.unwrap_err();
        assert_eq!((attempts.get(), error.to_string().as_str()), (3, "refused"));
    }

    #[tokio::test]
    async fn polling_ends_at_the_timeout_or_at_an_error() {
        let brief = Retry::polling(Duration::from_millis(60));
        assert_eq!(brief.poll(async || Ok(None::<()>)).await.unwrap(), None);
        assert!(MINUTE.poll(async || -> Result<Option<()>> { bail!("refused") }).await.is_err());
    }
}
