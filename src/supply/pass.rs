//! How a pod shows a reserved device whose it is.

use crate::fleet::{AppName, Labels, digest, is_label_value};

pub const PASS_LABEL: &str = "stowage.dev/pass";
/// A reserved device has such a label for each pass that it takes.
pub(super) const USER_PREFIX: &str = "reserved.stowage.dev/";

/// An application's name, as far as a label can hold that.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Pass(String);

impl Pass {
    pub fn of(application: &AppName) -> Self {
        let name = application.as_str();
        let is_fit = is_label_value(name) && !name.is_empty();
        Self(if is_fit { name.to_owned() } else { digest(name.as_bytes()) })
    }

    pub fn among(labels: &Labels) -> Option<Self> {
        labels.get(PASS_LABEL).cloned().map(Self)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn node_label(&self) -> String {
        format!("{USER_PREFIX}{}", self.0)
    }
}
