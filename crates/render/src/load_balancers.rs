//! Services of the type `LoadBalancer`: the cloud's controller serves them, and without one they are refused.

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicySpec;
use seatrial_spec::{Cloud, CloudDefinition};
use serde_json::Value;

use crate::addon::{admission_policy, on_writes, validation};

pub(crate) fn objects(cloud: &Cloud, definition: &dyn CloudDefinition) -> Vec<Value> {
    definition.load_balancer_controller(cloud).unwrap_or_else(refusal)
}

fn refusal() -> Vec<Value> {
    let expression = "object.spec.type != 'LoadBalancer' || has(object.spec.loadBalancerClass)";
    let message = "nothing on this cluster makes load balancers, so the Service would stay pending; use a NodePort \
        behind a load balancer of your own, or set spec.loadBalancerClass for a controller that you have installed";
    let policy = ValidatingAdmissionPolicySpec {
        match_constraints: Some(on_writes("", "v1", "services")),
        validations: Some(vec![validation(expression, message)]),
        ..Default::default()
    };
    admission_policy("seatrial-load-balancers", policy).into()
}
