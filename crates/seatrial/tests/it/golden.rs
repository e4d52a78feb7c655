//! What each platform renders for one control plane and one worker, so that a changed flag or right shows in a diff.
//!
//! `INSTA_UPDATE=always cargo test --workspace --test it golden` writes the files again.

use crate::support::*;

const ONE_AND_ONE: &str = "controlPlane: {replicas: 1}\ncompute: [{name: worker, replicas: 1}]";

/// Every file that `create manifests` writes, each after its path.
fn rendered(platform: &str, pools: &str) -> String {
    let head = "apiVersion: v1\nmetadata: {name: golden}\nkubernetes: {version: 1.34.3}";
    let project = Project::new(&format!("{head}\nplatform: {platform}\n{pools}\n"));
    project.ok("create manifests");
    let paths =
        sh(&format!("cd '{}'; find . -type f ! -name '.*' | LC_ALL=C sort", project.path("manifests").display()));
    let mut text = String::new();
    for path in paths.lines() {
        let content = project.read(&format!("manifests/{path}"));
        text += &match content.starts_with("# Left out") {
            true => format!("=== {path} (secret)\n"),
            false => format!("=== {path}\n{content}"),
        };
    }
    text
}

#[test]
fn local() {
    insta::assert_snapshot!(rendered("{local: {}}", ONE_AND_ONE));
}

#[test]
fn ssh() {
    insta::assert_snapshot!(rendered("{ssh: {}}", &hosts::machines(&[1], &[2])));
}

#[test]
fn gcp() {
    insta::assert_snapshot!(rendered("{gcp: {projectID: my-project, region: us-central1}}", ONE_AND_ONE));
}

#[test]
fn ibmcloud() {
    insta::assert_snapshot!(rendered("{ibmcloud: {region: eu-de}}", ONE_AND_ONE));
}
