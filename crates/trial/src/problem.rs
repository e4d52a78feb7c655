//! One reason why a chart would not install.

use crate::complaint;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cause {
    Render,
    ApiServer,
    UnenforcedNetworkPolicy,
    NoLoadBalancer,
    SecondDefaultClass,
}

#[derive(Clone)]
pub(crate) struct Problem {
    cause: Cause,
    pub message: String,
    /// Helm and the API server give their reasons only as text. This holds their words, and none of seatrial's.
    detail: String,
}

impl Problem {
    pub fn of_policy(cause: Cause, message: String) -> Self {
        Self { cause, message, detail: String::new() }
    }

    pub fn of_api_server(kind: &str, name: &str, reason: String) -> Self {
        let message = format!("the API server refuses the {kind} {name}: {reason}");
        Self { cause: Cause::ApiServer, message, detail: reason }
    }

    /// Helm lists all violations of a chart's schema in one error. Each becomes a problem, so that each gets its line.
    pub fn of_render_error(error: &str) -> Vec<Self> {
        let problem = |reason: &str, detail: &str| Self {
            cause: Cause::Render,
            message: format!("the chart does not render: {reason}"),
            detail: detail.into(),
        };
        let mut problems = Vec::new();
        if error.contains("specifications of the schema") {
            let items = error.lines().filter_map(|line| line.trim_start().strip_prefix("- "));
            for item in items.filter(|item| !item.ends_with(" failed")) {
                let unknown_keys =
                    item.strip_suffix(" not allowed").and_then(|it| it.split_once("': additional properties "));
                let Some((parent, keys)) = unknown_keys else {
                    problems.push(problem(item, item));
                    continue;
                };
                for key in keys.split(", ") {
                    let reason = format!("{parent}/{}': this key is not allowed", key.trim_matches('\''));
                    problems.push(problem(&reason, item));
                }
            }
        }
        if problems.is_empty() {
            let one_line = error.split_whitespace().collect::<Vec<_>>().join(" ");
            problems.push(problem(&one_line, &one_line));
        }
        problems
    }

    pub fn is_same(&self, other: &Self) -> bool {
        complaint::is_same(&self.message, &other.message)
    }

    pub fn is_render_error(&self) -> bool {
        self.cause == Cause::Render
    }

    pub fn is_forbidden_key(&self) -> bool {
        self.detail.ends_with("not allowed")
    }

    pub fn is_undeclared_field(&self) -> bool {
        self.detail.contains("not declared")
    }

    pub fn advice(&self) -> &'static str {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| self.detail.contains(phrase));
        match self.cause {
            Cause::UnenforcedNetworkPolicy => {
                "switch the chart's policy off, or set `networking.unenforcedPolicies: Allow`"
            }
            Cause::SecondDefaultClass => "switch that off in the chart, or set `storage.defaultClass.enabled: false`",
            _ if says(&["expected string", "want string"]) => "text is needed here, so quote the value",
            _ if says(&["not declared", "unknown field", "not allowed"]) => {
                "no such field exists; remove or correct it"
            }
            _ if says(&["missing in charts/"]) => "run `helm dependency build` in the chart's folder",
            _ => "change the values until the chart takes them",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_unknown_key_of_a_schema_error_is_a_problem() {
        let error = "values don't meet the specifications of the schema(s):\n- at '/image': additional properties 'a', 'b' not allowed";
        let problems = Problem::of_render_error(error);
        assert_eq!(problems.len(), 2);
        assert_eq!(problems[1].message, "the chart does not render: at '/image/b': this key is not allowed");
        assert!(problems.iter().all(|problem| problem.is_render_error() && problem.is_forbidden_key()));
    }

    #[test]
    fn an_objects_kind_does_not_choose_the_advice() {
        let problem = Problem::of_api_server("NetworkPolicy", "web", "spec.podSelector: Invalid value".into());
        assert_eq!(problem.advice(), "change the values until the chart takes them");
    }
}
