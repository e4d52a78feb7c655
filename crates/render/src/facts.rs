/// Facts observed on a machine that affect its settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    /// The machine is a container, and shares its kernel, disk and swap with its host.
    pub container: bool,
    /// Without CAP_SYS_RESOURCE, no process can be shielded from the OOM killer.
    pub can_lower_oom_score: bool,
    pub cgroup_v1: bool,
    /// A resolver file whose servers pods can reach, which rules out loopback.
    pub resolv_conf: Option<String>,
    pub mtu: u32,
    /// The user that seatrial logs in as.
    pub login_user: String,
    /// containerd's current configuration file, and the digest of the configuration that seatrial last rendered.
    pub containerd: Option<(String, String)>,
}

impl Default for Facts {
    /// Returns the facts of an ordinary server.
    fn default() -> Self {
        Self {
            container: false,
            can_lower_oom_score: true,
            cgroup_v1: false,
            resolv_conf: Some("/etc/resolv.conf".into()),
            mtu: 1500,
            login_user: "root".into(),
            containerd: None,
        }
    }
}
