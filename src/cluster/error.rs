//! What can go wrong with a request.

use std::error::Error;

use kube::core::Status;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClusterError {
    /// The server answered, and said no.
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the cluster does not serve {kind} in {api_version}")]
    NotServed { api_version: String, kind: String },
    #[error("it belongs to the reconciler named `{0}`")]
    OwnedBy(String),
    #[error("cannot reach the cluster: {0}")]
    Unreachable(String),
}

impl ClusterError {
    /// For a request that carried a Secret. Servers and webhooks echo values in any encoding, so
    /// only the reason and the names of the fields are passed on.
    pub(super) fn withheld(error: kube::Error) -> Self {
        match error {
            // A missing namespace, which is found out before the content is looked at.
            kube::Error::Api(status)
                if status.is_not_found() && status.message.starts_with("namespaces ") =>
            {
                kube::Error::Api(status).into()
            }
            kube::Error::Api(status) => {
                let Status { code, details, .. } = *status;
                let is_path =
                    |field: &String| !field.is_empty() && !field.contains(char::is_whitespace);
                let fields: Vec<String> = details
                    .into_iter()
                    .flat_map(|d| d.causes)
                    .filter_map(|cause| cause.field.split('[').next().map(str::to_owned))
                    .filter(is_path)
                    .collect();
                let place = if fields.is_empty() {
                    String::new()
                } else {
                    format!(" at {}", fields.join(", "))
                };
                let message = format!(
                    "status {code}{place}; the server's words are withheld, as they may quote the Secret"
                );
                Self::Refused { code, message }
            }
            other => other.into(),
        }
    }

    pub fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }

    /// Whether the same request may well succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            // An object that does not match its schema gets a 500, of all things.
            Self::Refused { message, .. }
                if message.contains("failed to create typed patch object") =>
            {
                false
            }
            Self::Refused { code, .. } => matches!(code, 401 | 408 | 409 | 429 | 500..),
            Self::NotServed { .. } | Self::OwnedBy(_) => false,
            Self::Unreachable(_) => true,
        }
    }
}

impl From<kube::Error> for ClusterError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Refused { code: status.code, message: status.message }
            }
            other => {
                let causes =
                    std::iter::successors(Some(&other as &dyn Error), |error| (*error).source());
                Self::Unreachable(causes.last().map(ToString::to_string).unwrap_or_default())
            }
        }
    }
}
