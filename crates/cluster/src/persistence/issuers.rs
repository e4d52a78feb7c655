//! Running pods hold tokens of the issuer that signed them, so the API server keeps accepting every earlier issuer.

use seatrial_render::DEFAULT_ISSUER;
use seatrial_spec::{Component, Spec};

use crate::persistence::state::State;

const FLAG: &str = "service-account-issuer";

/// The spec's issuers. The first one signs new tokens.
fn of(spec: &Spec) -> Vec<String> {
    let written = spec.components.get(&Component::ApiServer).and_then(|settings| settings.args.get(FLAG));
    written.cloned().unwrap_or_else(|| vec![DEFAULT_ISSUER.into()])
}

/// Every issuer that has signed this cluster's tokens.
pub(crate) fn used(state: &State) -> Vec<String> {
    let mut issuers = state.issuers.clone();
    let last = state.last.as_ref().and_then(|last| of(&last.spec).into_iter().next());
    issuers.extend(last.filter(|issuer| !state.issuers.contains(issuer)));
    issuers
}

pub(crate) fn keep_accepted(spec: &mut Spec, state: &State) {
    let current = of(spec);
    let former: Vec<_> = used(state).into_iter().filter(|issuer| !current.contains(issuer)).collect();
    if former.is_empty() {
        return;
    }
    for issuer in former.iter().filter(|issuer| state.secrets_used().contains(issuer)) {
        spec.secrets.add(issuer);
    }
    spec.components.entry(Component::ApiServer).or_default().args.insert(FLAG.into(), [current, former].concat());
}
