use anyhow::Result;
use seatrial_base::{ExitCode, Failure};

use crate::Context;

/// What the user has allowed beforehand.
#[derive(Clone, Debug, Default)]
pub struct Approvals {
    pub yes: bool,
    pub delete_volumes: bool,
    /// Apply this file even if the cluster has since been changed from another copy of the folder.
    pub supersede: bool,
    /// Hosts, by node name or address, that are gone for good.
    pub forget: Vec<String>,
}

impl Approvals {
    /// Asks the user to confirm, unless `--yes` was given.
    pub(crate) fn confirm(&self, context: &Context, question: &str) -> Result<()> {
        match self.yes.then_some(true).or_else(|| context.prompt.confirm(question)) {
            Some(true) => Ok(()),
            Some(false) => Err(Failure::new(ExitCode::Interrupted, "nothing was changed").into()),
            None => Err(Failure::new(
                ExitCode::Usage,
                format!("this needs approval, and there is no terminal to ask on: {question}"),
            )
            .help("pass --yes")
            .into()),
        }
    }
}
