//! The Kubernetes API as the command line and the Machine controller use it.

mod client;
pub mod drain;
pub mod drift;
pub mod volumes;

use std::time::{Duration, Instant};

use anyhow::Result;
pub use client::{Api, HelmAccess, Payload, is_ready, items, name_of, refusal};

pub const SHORT: Duration = Duration::from_secs(60);
pub const LONG: Duration = Duration::from_secs(300);

/// Repeats `check` until it passes, less eagerly as time goes by. At the end, its last error is the reason.
pub async fn until<T, F: Future<Output = Result<T>>>(timeout: Duration, check: impl Fn() -> F) -> Result<T> {
    let began = Instant::now();
    loop {
        match check().await {
            Err(error) if began.elapsed() > timeout => {
                return Err(error.context(format!("after {} s", timeout.as_secs())));
            }
            Err(_) => {
                tokio::time::sleep((began.elapsed() / 40).clamp(Duration::from_millis(50), Duration::from_secs(2)))
                    .await
            }
            done => return done,
        }
    }
}
