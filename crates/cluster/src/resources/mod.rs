//! The graph of resources, the resources that are Kubernetes objects, and how each kind is deleted.

pub(crate) mod addons;
pub(crate) mod graph;
pub(crate) mod machine_sets;
pub(crate) mod node_object;
pub(crate) mod objects;
pub(crate) mod removal;
