//! Handles `allow` entries, with which the user overrules one of seatrial's rules.

use seatrial_config::model::InstallConfig;
use seatrial_config::nearest::suggest;
use seatrial_config::{Code, Document, Finding, Path};

pub(super) fn register(config: &InstallConfig, document: &mut Document) -> Vec<(usize, usize)> {
    let mut allowances = Vec::new();
    for (index, allow) in config.allow.iter().enumerate() {
        let path = Path::of("allow").index(index);
        let refuse =
            |message: String, help: String| Finding::error(Code::InvalidValue, &path.key("code"), message, help);
        match Code::named(&allow.code) {
            None => {
                let help = suggest(&allow.code, Code::ALL.iter().map(|it| it.name()), "copy the code from the report");
                document.report(refuse(format!("no finding has the code `{}`", allow.code), help));
            }
            Some(code) if !code.can_be_allowed() => {
                let help = "fix the finding itself: the cluster cannot be built as the file stands";
                document.report(refuse(format!("`{}` cannot be overruled", allow.code), help.into()));
            }
            Some(code) if !document.has_doubts(&path) => {
                allowances.push((index, document.allow(code, allow.path.clone())))
            }
            Some(_) => {}
        }
    }
    allowances
}

pub(crate) fn report_unused(
    config: &InstallConfig,
    allowances: &[(usize, usize)],
    document: &mut Document,
    can_tell: impl Fn(Code) -> bool,
) {
    for (index, handle) in allowances {
        let (path, allow) = (Path::of("allow").index(*index), &config.allow[*index]);
        if !document.was_used(*handle) && Code::named(&allow.code).is_some_and(&can_tell) {
            let message = format!("no `{}` finding stands at `{}`", allow.code, allow.path);
            let help = "remove this entry, or copy `code` and `path` from `seatrial check --format json`";
            document.report(Finding::error(Code::UnusedAllow, &path.key("code"), message, help));
        }
    }
}
