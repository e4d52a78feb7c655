use std::collections::BTreeMap;

use seatrial_base::digest;
use serde::{Deserialize, Serialize};

/// One aspect of a resource. The digest is compared; the text is what a diff may show, so it holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The field was found as seatrial wrote it, so it has not drifted even if the ledger differs.
    #[serde(skip)]
    pub is_unedited: bool,
}

impl Field {
    pub fn text(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { digest: digest::of(&text), text: Some(text), is_unedited: false }
    }

    pub fn opaque(digest: impl Into<String>) -> Self {
        Self { digest: digest.into(), text: None, is_unedited: false }
    }
}

pub type Fields = BTreeMap<String, Field>;

#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Absent,
    /// The resource exists but does not run, so its children cannot be observed.
    Stopped,
    /// The resource could not be queried, so its children cannot be either.
    Unknown,
    Present(Fields),
}

impl Found {
    /// Builds the result for a resource that has no fields to compare.
    pub fn present_if(exists: bool) -> Self {
        if exists { Self::Present(Fields::new()) } else { Self::Absent }
    }
}
