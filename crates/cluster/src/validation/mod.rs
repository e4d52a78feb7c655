//! All that comes before a plan: the file's rules, preflight, the stored state, and the trial.

pub(crate) mod load;
pub(crate) mod purpose;
pub(crate) mod upgrade_checks;
pub(crate) mod validate;
