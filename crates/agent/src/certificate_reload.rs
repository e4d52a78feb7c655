//! Which units need a restart to pick up a renewed certificate in time.

use std::path::Path;

use seatrial_base::files;
use seatrial_render::keys::{expiry, now};

/// These read a new client certificate by themselves, but only every five minutes.
const SLOW_READERS: [&str; 4] = ["kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"];
const SLOWEST_READ: i64 = 600;

/// Whether a unit would go on using the certificate at `path` past its expiry, were the file replaced now.
pub(crate) fn needs_restart(unit: &str, path: &str) -> bool {
    let expires = files::read(Path::new(path)).ok().flatten().and_then(|pem| expiry(&pem));
    SLOW_READERS.contains(&unit) && expires.is_some_and(|expires| expires - now() < SLOWEST_READ)
}
