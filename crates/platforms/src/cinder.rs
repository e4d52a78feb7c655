//! OpenStack's Cinder driver, for hosts of the user's that run there.

use seatrial_config::model::FreeMap;
use seatrial_render::secret;
use seatrial_spec::{Class, Cloud, StorageDriver, into_map};
use serde_json::{Value, json};

const SECRET: &str = "cinder-csi-cloud-config";

pub(crate) struct Cinder;

impl StorageDriver for Cinder {
    fn parameters(&self) -> &'static [&'static str] {
        &["type", "availability"]
    }

    fn check_credentials(&self, credentials: Option<&str>) -> Result<(), &'static str> {
        if credentials.is_some_and(|text| text.contains("[Global]")) {
            return Ok(());
        }
        Err("the text of a cloud.conf")
    }

    fn chart(&self) -> Option<[&'static str; 3]> {
        Some(["https://kubernetes.github.io/cloud-provider-openstack", "openstack-cinder-csi", "2.36.0"])
    }

    fn chart_values(&self) -> FreeMap {
        // The chart's own StorageClasses are turned off, since seatrial creates the default class.
        into_map(json!({
            "storageClass": {"enabled": false},
            "secret": {"enabled": true, "hostMount": false, "name": SECRET},
        }))
    }

    fn objects(&self, class: &Class, _: Option<&Cloud>) -> Vec<Value> {
        let Some(config) = class.credentials() else { return Vec::new() };
        vec![secret("kube-system", SECRET, &[("cloud.conf", config)])]
    }
}
