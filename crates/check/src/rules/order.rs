//! Runs the rules in order. A rule that reports a value silences later rules about it, so causes come before effects.

use seatrial_config::Document;
use seatrial_spec::Component;

use super::section::sections;
use super::{
    allow, api_server, clouds, controllers, credentials, files, hosts, kubelet, networks, overrides, platform, pools,
    processes, scheduler,
};
use crate::Input;

/// Returns the `allow` entries that were put in force.
pub(crate) fn run(input: &mut Input, document: &mut Document) -> Vec<(usize, usize)> {
    let allowances = allow::register(&input.config, document);
    platform::check(input, document);
    hosts::check(input, document);
    pools::check(input, document);
    clouds::check(input, document);
    networks::check(input, document);
    credentials::check(input, document);
    crate::addons::check(input, document);
    input.copies = files::check(input, document);
    for section in sections(input) {
        processes::check(&section, input, document);
        overrides::check(&section, input, document);
        match section.component {
            Component::ApiServer => api_server::check(&section, input, document),
            Component::Scheduler => scheduler::check(&section, input.version(), document),
            Component::Kubelet => kubelet::check(&section, document),
            _ => controllers::check(&section, document),
        }
    }
    allowances
}
