//! Which units need a restart to pick up a renewed certificate in time.

use std::path::Path;

use seatrial_base::files;
use seatrial_render::keys::{expiry, now};

/// These units reload their client certificate, but only every five minutes.
const SLOW_READERS: [&str; 4] = ["kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"];
const SLOWEST_READ: i64 = 600;

/// Whether the unit might not reload a replaced certificate before the current one at `path` expires.
pub(crate) fn needs_restart(unit: &str, path: &str) -> bool {
    let expires = files::read(Path::new(path)).ok().flatten().and_then(|pem| expiry(&pem));
    SLOW_READERS.contains(&unit) && expires.is_some_and(|expires| expires - now() < SLOWEST_READ)
}
