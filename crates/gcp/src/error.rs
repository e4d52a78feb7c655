//! Google's errors, and which of them are worth a retry.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use google_cloud_compute_v1::model::Operation;
use google_cloud_gax::error::Error as SdkError;
use seatrial_base::retry::Retry;
use seatrial_base::{ExitCode, Failure};
use seatrial_cloud::Json;

use crate::object::text;

/// A new service account takes about a minute to propagate, and a resource counts as in use for a while after its last
/// user is deleted.
pub(crate) const RETRY_TIMEOUT: Duration = Duration::from_secs(180);

/// An error from Google, in the reply to a request or in a finished operation.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    pub status: u16,
    /// Google spells a reason as `quotaExceeded` or `QUOTA_EXCEEDED`, so these are in lower case and have no `_`.
    reasons: String,
    pub message: String,
}

impl ApiError {
    pub fn new(status: u16, reasons: &[&str], message: String) -> Self {
        Self { status, reasons: reasons.join(" ").to_lowercase().replace('_', ""), message }
    }

    pub fn of_failed_operation(operation: &Operation) -> Self {
        let errors = operation.error.iter().flat_map(|error| &error.errors);
        let codes: Vec<_> = errors.clone().map(|error| text(&error.code)).collect();
        let messages: Vec<_> = errors.map(|error| text(&error.message)).collect();
        let message = if messages.is_empty() { text(&operation.http_error_message).into() } else { messages.join(" ") };
        let status = operation.http_error_status_code.and_then(|code| code.try_into().ok());
        Self::new(status.unwrap_or(400), &codes, message)
    }

    pub fn has_reason(&self, reason: &str) -> bool {
        self.reasons.contains(reason)
    }

    /// The request may or may not have arrived, so it is sent again under the same id.
    fn is_retryable(&self) -> bool {
        self.status == 429 || self.status >= 500 || self.has_reason("ratelimitexceeded")
    }

    /// The request was refused for now, so it is sent again under a new id.
    fn is_not_ready(&self) -> bool {
        let message = self.message.to_lowercase();
        let lacks_account =
            self.status == 400 && message.contains("service account") && message.contains("does not exist");
        self.has_reason("resourcenotready")
            || self.has_reason("resourceinusebyanother")
            || self.has_reason("ratelimitexceeded")
            || lacks_account
    }
}

pub(crate) fn status(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ApiError>().map(|error| error.status)
}

pub(crate) fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if status(&error) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn is_not_ready(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(ApiError::is_not_ready)
}

/// Retries one request until it succeeds or fails permanently. Every call to Google uses this function.
pub(crate) async fn with_retries<T, F>(send: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>> + Send,
{
    // The SDK's futures are large, so each goes on the heap.
    let attempt = || send().boxed().map(|outcome| outcome.map_err(classify));
    let began = Instant::now();
    Retry::backoff(RETRY_TIMEOUT).run_if(attempt, |error| is_retryable(error, began.elapsed())).await
}

fn is_retryable(error: &anyhow::Error, elapsed: Duration) -> bool {
    match error.downcast_ref::<SdkError>() {
        // Connection errors are retried only briefly, so that a wrong endpoint fails fast.
        Some(error) if error.is_connect() => elapsed < Duration::from_secs(3),
        Some(error) => error.is_io() || error.is_timeout() || error.is_transport(),
        None => error.downcast_ref::<ApiError>().is_some_and(ApiError::is_retryable),
    }
}

/// Turns an HTTP error from the SDK into an [`ApiError`], and an authentication error into a failure with help.
fn classify(error: anyhow::Error) -> anyhow::Error {
    let Some(cause) = error.downcast_ref::<SdkError>() else { return error };
    match (cause.http_status_code(), cause.status()) {
        (Some(code), Some(status)) => {
            // The services put the reason in details of different types, so every string in them counts.
            let details = serde_json::to_value(&status.details).unwrap_or_default();
            ApiError::new(code, &details.texts(), status.message.clone()).into()
        }
        (Some(code), None) => ApiError::new(code, &[], format!("Google's API answered with the status {code}")).into(),
        _ if cause.is_authentication() => no_credentials(&error).into(),
        _ => error,
    }
}

pub(crate) fn no_credentials(error: &anyhow::Error) -> Failure {
    Failure::new(
        ExitCode::Infrastructure,
        format!("there are no credentials for GCP that work: {}", error.root_cause()),
    )
    .help(
        "run `gcloud auth application-default login`, or name a key file in GOOGLE_APPLICATION_CREDENTIALS; \
             with neither, the metadata server is asked",
    )
}
