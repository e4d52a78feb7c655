//! Why a file is validated, and how far.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    File,
    Trial,
    Live,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Check the file. This needs no privileges.
    Check,
    /// Look at the cluster as it is, even where a host does not answer.
    Inspect,
    Plan,
    /// Copy the artifacts, which needs no trial.
    Stage,
    Change,
    Restore,
}

impl Purpose {
    pub(crate) fn changes(self) -> bool {
        matches!(self, Self::Change | Self::Restore)
    }
}
