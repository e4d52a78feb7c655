//! The arguments with which `ssh` reaches one host.

use std::sync::Arc;

use seatrial_spec::{Login, SshSettings};
use tokio::process::Command;

pub(crate) struct Destination {
    pub login: Login,
    pub settings: Arc<SshSettings>,
    /// The user's own SSH configuration and agent apply, and the user is asked about an unknown host key.
    pub uses_user_config: bool,
}

impl Destination {
    /// Adds the arguments up to the host's name. The first value of an option counts, so `options` override
    /// seatrial's, and seatrial's override the user's files.
    pub(crate) fn ssh(&self, mut command: Command, options: &[&str]) -> Command {
        let ours = [
            "BatchMode=yes",
            "StrictHostKeyChecking=yes",
            "UpdateHostKeys=no",
            "ConnectTimeout=10",
            "ServerAliveInterval=5",
            "ControlPersist=no",
            "ClearAllForwardings=yes",
            "ForwardAgent=no",
            "RemoteCommand=none",
            "RequestTTY=no",
            "LogLevel=ERROR",
        ];
        command.args(options.iter().chain(&ours).flat_map(|option| ["-o", option]));
        if !self.uses_user_config {
            command.args(["-F", "none", "-o", "GlobalKnownHostsFile=none", "-o", "IdentityAgent=none"]);
        }
        if let Some(file) = &self.settings.known_hosts_file {
            command.args(["-o", &path_option("UserKnownHostsFile", file)]);
        }
        if let Some(file) = &self.settings.private_key_file {
            command.args(["-o", "IdentitiesOnly=yes", "-o", &path_option("IdentityFile", file)]);
        }
        command.args(self.login.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command.args(self.login.user.iter().flat_map(|user| ["-l", user]));
        command.args(["--", &self.login.address]);
        command
    }
}

/// OpenSSH splits an option's value at blanks, and expands `%` in a path.
pub(crate) fn path_option(name: &str, path: &std::path::Path) -> String {
    format!("{name}=\"{}\"", path.display().to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}
