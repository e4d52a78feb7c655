use std::collections::BTreeMap;

use seatrial_base::digest;
use serde::{Deserialize, Serialize};

/// One aspect of a resource. The digest is compared; the text is what a diff may show, so it holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// It was found as seatrial wrote it, whatever the ledger says.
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
    /// It exists but does not run, so what lives in it cannot be seen.
    Stopped,
    /// It could not be asked, and neither can what lives in it.
    Unknown,
    Present(Fields),
}

impl Found {
    /// For a resource that has nothing to compare.
    pub fn present_if(exists: bool) -> Self {
        if exists { Self::Present(Fields::new()) } else { Self::Absent }
    }
}
