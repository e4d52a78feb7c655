//! Anonymous requests, beside the user's own ways to log in.

use serde_json::{Value, json};

use crate::support::*;

const OIDC: &str = "oidc-issuer-url: 'https://id.example.test', oidc-client-id: kubernetes";
const OWN_FILE: &str = "apiVersion: apiserver.config.k8s.io/v1beta1
kind: AuthenticationConfiguration
jwt:
- issuer: {url: 'https://id.example.test', audiences: [kubernetes]}
  claimMappings: {username: {claim: email, prefix: ''}}
";
const WITH_OWN_FILE: &str =
    "{args: {authentication-config: /etc/auth.yaml}, files: [{path: /etc/auth.yaml, from: auth.yaml}]}";

fn project(version: &str, api_server: &str) -> Project {
    let project =
        Project::new(&format!("{LOCAL}compute: []\nkubernetes:\n  version: {version}\n  apiServer: {api_server}\n"));
    project.write("auth.yaml", OWN_FILE);
    project.write("ca.pem", &certificates("192.0.2.1")[0]);
    project
}

/// The API server's unit, and seatrial's authentication file if there is one.
fn shipped(project: &Project) -> (String, Option<String>) {
    project.ok("create manifests");
    let file = std::fs::read_to_string(project.path("manifests/nodes/master-0/etc/seatrial/authentication.yaml"));
    (project.read("manifests/nodes/master-0/etc/systemd/system/kube-apiserver.service"), file.ok())
}

fn anonymous_statuses(project: &Project) -> [u16; 5] {
    let kubeconfig: Value = serde_saphyr::from_str(&project.read("auth/kubeconfig")).unwrap();
    let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str().unwrap();
    ["/healthz", "/livez", "/readyz", "/version", "/api"].map(|path| {
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        block_on(async { client.get(format!("{server}{path}")).send().await }).unwrap().status().as_u16()
    })
}

#[test]
fn only_the_health_endpoints_are_anonymous_with_oidc_flags_or_an_own_file() {
    let _turn = isolate();
    let flags = format!("{{args: {{{OIDC}}}}}");
    let project = project("1.34.3", &flags);
    project.ok("create cluster");
    assert_eq!(anonymous_statuses(&project), [200, 200, 200, 401, 401]);
    project.edit("install-config.yaml", &flags, WITH_OWN_FILE);
    project.ok("apply");
    assert_eq!(anonymous_statuses(&project), [200, 200, 200, 401, 401]);
}

#[test]
fn oidc_flags_mean_the_same_in_the_authentication_file() {
    let more = "oidc-groups-claim: groups, oidc-groups-prefix: 'id:', oidc-ca-file: /etc/ca, oidc-required-claim: [a=b=c, d=e]";
    let project = project("1.34.3", &format!("{{args: {{{OIDC}, {more}}}, files: [{{path: /etc/ca, from: ca.pem}}]}}"));
    let jwt = || {
        let (unit, file) = shipped(&project);
        assert!(!unit.contains("--oidc-"), "{unit}");
        serde_saphyr::from_str::<Value>(&file.unwrap()).unwrap()["jwt"][0].take()
    };
    let expected = json!({
        "issuer": {"url": "https://id.example.test", "audiences": ["kubernetes"], "certificateAuthority": project.read("ca.pem")},
        "claimMappings": {
            "username": {"claim": "sub", "prefix": "https://id.example.test#"},
            "groups": {"claim": "groups", "prefix": "id:"},
        },
        "claimValidationRules": [{"claim": "a", "requiredValue": "b=c"}, {"claim": "d", "requiredValue": "e"}],
    });
    assert_eq!(jwt(), expected);
    project.edit("install-config.yaml", more, "oidc-username-claim: email");
    assert_eq!(jwt()["claimMappings"], json!({"username": {"claim": "email", "prefix": ""}}));
    project.edit("install-config.yaml", "claim: email", "prefix: '-'");
    assert_eq!(jwt()["claimMappings"], json!({"username": {"claim": "sub", "prefix": ""}}));
}

#[test]
fn settings_that_speak_of_anonymous_requests_are_passed_on_as_they_are() {
    let (unit, file) = shipped(&project("1.34.3", &format!("{{args: {{{OIDC}, anonymous-auth: false}}}}")));
    assert_has(&unit, &["--oidc-client-id=kubernetes", "--anonymous-auth=false"]);
    assert_eq!(file, None);

    let project = project("1.34.3", WITH_OWN_FILE);
    project.write("auth.yaml", format!("{OWN_FILE}anonymous: {{enabled: false}}\n"));
    let (unit, file) = shipped(&project);
    assert!(unit.contains("--authentication-config=/etc/auth.yaml") && !unit.contains("--anonymous-auth"), "{unit}");
    assert_eq!(file, None);
}

#[test]
fn a_secret_oidc_flag_is_not_shown_in_the_authentication_file() {
    let project = project("1.34.3", &format!("{{args: {{{OIDC}, oidc-required-claim: {{fromFile: claim}}}}}}"));
    project.write("claim", "tenant=made-up-tenant");
    assert_has(&shipped(&project).1.unwrap(), &["Left out"]);
}

#[test]
fn what_the_authentication_file_cannot_carry_gets_a_warning() {
    for flag in [
        "oidc-ca-file: /etc/ssl/corp.pem  # unjudged: under `files`",
        "oidc-signing-algs: ES256  # inactive: algorithm",
    ] {
        let args = format!("{OIDC}, {flag}").replace(", ", "\n      ");
        let marked = format!("{LOCAL}kubernetes:\n  apiServer:\n    args:\n      {args}");
        assert_findings(&Project::new(""), "--depth file", &marked);
    }
}

#[test]
fn the_oldest_release_takes_both_and_a_mistake_in_either_is_found_at_its_line() {
    let _turn = isolate();
    let (project, trial) = (Project::new(""), "--depth trial");
    let start = format!("{LOCAL}kubernetes:\n  version: {}\n  apiServer:\n    args:\n", RELEASES[0]);
    let flags = "      oidc-client-id: kubernetes
      oidc-issuer-url: https://id.example.test
      oidc-groups-claim: groups
      oidc-usrname-claim: email  # refused: oidc-username-claim
      oidc-ca-file: /etc/ca
    files:
    - path: /etc/ca
      content: no certificate  # refused: certificateAuthority";
    assert_findings(&project, trial, &format!("{start}{flags}"));
    let file = "      authentication-config: /etc/auth.yaml
    files:
    - path: /etc/auth.yaml
      content: |
        apiVersion: apiserver.config.k8s.io/v1beta1
        kind: AuthenticationConfiguration
        jwts: []  # unknown-field: jwts";
    assert_findings(&project, trial, &format!("{start}{file}"));
    assert_findings(&project, trial, &format!("{start}{}", file.replace("jwts: []  # unknown-field: jwts", "jwt: []")));
}
