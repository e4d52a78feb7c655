use seatrial_base::Arch;
use seatrial_check::{Checked, Options};
use seatrial_render::{Identity, Layout};
use seatrial_spec::Spec;

use crate::{Identities, Owner, lay_out_hosts};

const CONFIG: &str = "apiVersion: v1\nmetadata: {name: test}\nplatform: {ssh: {}}
controlPlane: {platform: {ssh: {hosts: [{address: 192.0.2.1}]}}}
compute: [{platform: {ssh: {hosts: [{address: 192.0.2.2}]}}}]\n";

fn spec() -> Spec {
    Checked::text("test", CONFIG.into(), Options::default(), seatrial_platforms::REGISTRY).spec().unwrap()
}

/// Only the worker has answered, with this name and the address 198.51.100.`host`.
fn answer(spec: &Spec, name: &str, host: u8, is_bare: bool) -> Identities {
    let login = spec.pools[1].machines[0].login.clone().unwrap();
    [(login, Identity { name: name.into(), address: Some([198, 51, 100, host].into()), arch: Arch::Arm64, is_bare })]
        .into()
}

#[test]
fn a_host_that_is_away_stays_the_node_that_it_was() {
    let spec = spec();
    let known = lay_out_hosts(&spec, &Layout::default(), &answer(&spec, "web", 7, true)).unwrap();
    assert_eq!((known.0[1].name.as_str(), known.0[1].arch), ("web", Arch::Arm64));
    assert_eq!(lay_out_hosts(&spec, &known, &Identities::new()).unwrap(), known);
}

#[test]
fn only_a_bare_host_gives_a_known_node_a_new_address() {
    let spec = spec();
    let known = lay_out_hosts(&spec, &Layout::default(), &answer(&spec, "web", 7, true)).unwrap();
    let address =
        |is_bare| lay_out_hosts(&spec, &known, &answer(&spec, "web", 8, is_bare)).unwrap().0[1].address.to_string();
    assert_eq!([address(false), address(true)], ["198.51.100.7", "198.51.100.8"]);
}

#[test]
fn an_owner_file_that_is_cut_short_names_no_owner() {
    assert_eq!(Owner::parse("test-1234 test web\n").unwrap().to_string(), "test-1234 test web");
    assert_eq!(Owner::parse("test-1234 test"), None);
}
