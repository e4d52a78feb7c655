//! Why a request failed, and whether sending it again can help.

use std::error::Error as StdError;
use std::fmt;

use http::StatusCode;
use kube::core::Status;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with an error status.
    #[error("{}", .0.message.lines().next().unwrap_or_default())]
    Refused(Box<Status>),
    #[error("the request timed out")]
    TimedOut(#[from] tokio::time::error::Elapsed),
    #[error(transparent)]
    Connection(ClientError),
    #[error("the server's certificate is not signed by the kubeconfig's CA")]
    WrongCa(#[source] ClientError),
    #[error("cannot get the kubeconfig's credentials")]
    Credentials(#[source] ClientError),
    #[error("cannot build the request")]
    Request(#[from] kube::core::request::Error),
    #[error("cannot decode the API's answer")]
    Decode(#[source] serde_json::Error),
}

/// An error of `kube`. It displays only the root cause, because each of kube's layers repeats the one below it.
#[derive(Debug)]
pub struct ClientError(pub Box<kube::Error>);

impl Error {
    /// The HTTP status, if the server answered.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused(status) => StatusCode::from_u16(status.code).ok(),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.status() == Some(StatusCode::NOT_FOUND)
    }

    /// The object exists already, or has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.status() == Some(StatusCode::CONFLICT)
    }

    /// Validation, RBAC, an admission policy or a webhook has denied the request.
    pub fn is_denied(&self) -> bool {
        let denials = [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY];
        self.status().is_some_and(|status| denials.contains(&status))
    }

    /// Whether the same request may succeed in a moment, with no change to the cluster.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::TimedOut(_) | Self::Connection(_) => true,
            Self::Refused(status) => status.code >= 500 || status.code == 429 || is_about_cluster_ip(status),
            Self::WrongCa(_) | Self::Credentials(_) | Self::Request(_) | Self::Decode(_) => false,
        }
    }
}

/// An earlier attempt that timed out may still hold a Service's cluster IP.
fn is_about_cluster_ip(status: &Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.field == "spec.clusterIPs")
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::BuildRequest(cause) => Self::Request(cause),
            kube::Error::SerdeError(cause) => Self::Decode(cause),
            kube::Error::Auth(_) => Self::Credentials(ClientError(error.into())),
            _ if causes(&error).any(is_unknown_issuer) => Self::WrongCa(ClientError(error.into())),
            _ => Self::Connection(ClientError(error.into())),
        }
    }
}

/// Only a wrong CA is permanent. Other certificate errors, such as a missing SAN, end when the server reloads.
fn is_unknown_issuer(cause: &(dyn StdError + 'static)) -> bool {
    use rustls::CertificateError::{BadSignature, UnknownIssuer};
    matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)))
}

fn causes(error: &kube::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(error as &(dyn StdError + 'static)), |&cause| {
        // The `source` of an I/O error skips the error that it wraps.
        match cause.downcast_ref::<std::io::Error>() {
            Some(io) => io.get_ref().map(|inner| inner as _),
            None => cause.source(),
        }
    })
}

impl fmt::Display for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", causes(&self.0).last().unwrap_or(&*self.0))
    }
}

impl StdError for ClientError {}

#[cfg(test)]
pub(crate) mod tests {
    use std::io;

    use super::*;

    pub fn refused(code: u16) -> Error {
        Error::Refused(Status::failure("no\nand more", "").with_code(code).boxed())
    }

    pub fn wrong_ca() -> Error {
        let tls = rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer);
        kube::Error::Service(io::Error::other(io::Error::other(tls)).into()).into()
    }

    #[test]
    fn only_overload_and_server_errors_are_retryable_answers() {
        let codes = [400, 401, 403, 404, 409, 422, 429, 500, 503];
        let retryable: Vec<_> = codes.into_iter().filter(|code| refused(*code).is_retryable()).collect();
        assert_eq!(retryable, [429, 500, 503]);
        assert_eq!(refused(403).to_string(), "no");
    }

    #[test]
    fn a_wrong_ca_is_final_and_a_refused_connection_is_not() {
        assert!(matches!(wrong_ca(), Error::WrongCa(_)));
        assert!(!wrong_ca().is_retryable());
        let error = Error::from(kube::Error::Service(io::Error::from(io::ErrorKind::ConnectionRefused).into()));
        assert!(error.is_retryable());
        assert_eq!(format!("{:#}", anyhow::Error::from(error)), "connection refused");
    }
}
