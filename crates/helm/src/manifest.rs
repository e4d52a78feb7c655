//! Splits the output of `helm template` into objects.

use seatrial_config::yaml;

pub struct Manifest {
    /// The text is kept as rendered, so that the API server reads what it would read from Helm.
    pub text: String,
    pub api_version: String,
    pub kind: String,
    /// The name is empty for an object that has only a `generateName`.
    pub name: String,
    pub namespace: Option<String>,
    pub is_test: bool,
    pub is_default_class: bool,
    /// A Service that leaves its load balancer to the cloud.
    pub wants_load_balancer: bool,
    /// The container images that it names.
    pub images: Vec<String>,
}

pub fn manifests(rendered: &str) -> Vec<Manifest> {
    let mut documents = vec![String::new()];
    for line in rendered.split_inclusive('\n') {
        match documents.last_mut().filter(|_| line.trim_end() != "---") {
            Some(document) => document.push_str(line),
            None => documents.push(String::new()),
        }
    }
    documents.into_iter().filter_map(Manifest::of).collect()
}

/// Returns every image reference. An operator's settings split one into `repository`, `image` and `version`.
fn images(node: &yaml::Node) -> Vec<String> {
    let text = |key| node.get(key).filter(|it| !it.is_null()).and_then(|it| it.text()).filter(|it| !it.is_empty());
    let own = text("image").map(|image| match (text("repository"), text("version")) {
        (Some(repository), Some(version)) => {
            format!("{repository}/{image}{}{version}", if version.starts_with("sha256:") { '@' } else { ':' })
        }
        _ => image.into(),
    });
    let inner = node.entries().iter().map(|entry| &entry.value).chain(node.items());
    own.into_iter().chain(inner.flat_map(|inner| images(inner))).collect()
}

impl Manifest {
    fn of(text: String) -> Option<Self> {
        let root = yaml::parse(&text, 0).ok()?.documents.into_iter().next()?;
        let field = |keys: &[&str]| {
            Some(keys.iter().try_fold(&root, |node, key| node.get(key)).filter(|it| !it.is_null())?.text()?.to_owned())
        };
        let annotation = |key| field(&["metadata", "annotations", key]).unwrap_or_default();
        Some(Self {
            api_version: field(&["apiVersion"])?,
            kind: field(&["kind"])?,
            name: field(&["metadata", "name"]).unwrap_or_default(),
            namespace: field(&["metadata", "namespace"]).filter(|name| !name.is_empty()),
            is_test: annotation("helm.sh/hook").contains("test"),
            is_default_class: annotation(seatrial_render::DEFAULT_CLASS) == "true",
            wants_load_balancer: field(&["kind"])? == "Service"
                && field(&["spec", "type"]).is_some_and(|kind| kind == "LoadBalancer")
                && field(&["spec", "loadBalancerClass"]).is_none(),
            images: if field(&["kind"])? == "CustomResourceDefinition" { Vec::new() } else { images(&root) },
            text,
        })
    }

    pub fn is_crd(&self) -> bool {
        self.kind == "CustomResourceDefinition"
    }
}
