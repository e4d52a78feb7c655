//! Checks the GPU operator's `toolkit.env`, since nothing upstream validates these names.

use seatrial_base::Version;
use seatrial_config::nearest::{certain, suggest};
use seatrial_config::{Code, Finding};
use seatrial_spec::Release;
use seatrial_spec::gpu::{WITH_CDI, WITH_NRI, uses_cdi};
use serde_json::Value;

const ALWAYS: Version = Version::new(0, 0, 0);
const NEVER: Version = Version::new(u32::MAX, 0, 0);

/// These variables control how the toolkit configures containerd.
const CONFIGURING: &str =
    "CONTAINERD_CONFIG CONTAINERD_SOCKET CONTAINERD_SET_AS_DEFAULT NVIDIA_RUNTIME_NAME NVIDIA_RUNTIME_SET_AS_DEFAULT";
const CONFIGURING_WITH_DROP_INS: &str =
    "RUNTIME_CONFIG RUNTIME_DROP_IN_CONFIG RUNTIME_CONFIG_SOURCE RUNTIME_CONFIG_SOURCES";

/// Each row has the first operator version that reads the names, the first that no longer does, and the names.
const READ: &[(Version, Version, &str)] = &[
    (ALWAYS, NEVER, CONFIGURING),
    (WITH_CDI, NEVER, CONFIGURING_WITH_DROP_INS),
    (
        ALWAYS,
        NEVER,
        "RUNTIME_RESTART_MODE CONTAINERD_RUNTIME_TYPE CONTAINERD_USE_LEGACY_CONFIG ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS \
         ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED NVIDIA_CONTAINER_RUNTIME_DEBUG NVIDIA_CONTAINER_RUNTIME_LOG_LEVEL \
         NVIDIA_CONTAINER_RUNTIME_MODE NVIDIA_CONTAINER_RUNTIME_RUNTIMES NVIDIA_CONTAINER_RUNTIME_HOOK_SKIP_MODE_DETECTION \
         NVIDIA_CONTAINER_RUNTIME_MODES_CDI_DEFAULT_KIND NVIDIA_CONTAINER_RUNTIME_MODES_CDI_ANNOTATION_PREFIXES \
         NVIDIA_CONTAINER_CLI_DEBUG NVIDIA_CONTAINER_TOOLKIT_OPT_IN_FEATURES CDI_ENABLED CDI_OUTPUT_DIR CDI_KIND ENABLE_CDI \
         CREATE_DEVICE_NODES NVIDIA_DRIVER_ROOT NVIDIA_DEV_ROOT DRIVER_ROOT DEV_ROOT DRIVER_ROOT_CTR_PATH DEV_ROOT_CTR_PATH \
         HOST_ROOT_MOUNT ROOT TOOLKIT_PID_FILE PID_FILE NO_DAEMON CRIO_HOOKS_DIR CRIO_HOOK_FILENAME CRIO_CONFIG_MODE CRIO_CONFIG \
         DOCKER_CONFIG DOCKER_SOCKET DOCKER_RUNTIME_NAME DOCKER_SET_AS_DEFAULT",
    ),
    // Any process may read these variables.
    (
        ALWAYS,
        NEVER,
        "HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy PATH TZ LD_LIBRARY_PATH GODEBUG GOMAXPROCS GOMEMLIMIT",
    ),
    (ALWAYS, WITH_CDI, "RUNTIME_ARGS"),
    (Version::new(25, 3, 1), NEVER, "RUNTIME_EXECUTABLE_PATH RUNTIME_ENABLE_CDI"),
    (WITH_CDI, NEVER, "TOOLKIT_INSTALL_DIR TOOLKIT_SOURCE_ROOT TOOLKIT_PACKAGE_TYPE"),
    (WITH_NRI, NEVER, "NO_RUNTIME_CONFIG ENABLE_NRI_PLUGIN NRI_PLUGIN_INDEX NRI_SOCKET NRI_NAMESPACE TOOLKIT_DEBUG"),
    (Version::new(26, 7, 0), NEVER, "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES"),
];

pub(super) fn findings(release: &Release, version: Version, values: &Value) -> Vec<Finding> {
    let list = release.values_path.keys("toolkit.env");
    let has = |name: &str| values["toolkit"]["env"].as_array().into_iter().flatten().any(|entry| entry["name"] == name);
    let read =
        || READ.iter().filter(|(from, until, _)| (*from..*until).contains(&version)).flat_map(|row| row.2.split(' '));
    let uses_nri = version >= WITH_NRI && values["cdi"]["nriPluginEnabled"] == true;
    let judge = |(path, entry): (seatrial_config::Path, &Value)| {
        let name = entry["name"].as_str()?;
        let dead = |why: &str, help: &str| {
            Finding::error(
                Code::NoEffect,
                &path.key("name"),
                format!("`{name}` has no effect in v{version}: {why}"),
                help,
            )
        };
        let overwritten = |help| dead("the operator overwrites it", help);
        let configures = CONFIGURING.split(' ').chain(CONFIGURING_WITH_DROP_INS.split(' ')).any(|it| it == name);
        Some(match name {
            _ if values["toolkit"]["enabled"] == false => Finding::warning(
                Code::Inactive,
                &path.key("name"),
                format!("the toolkit is off, so nothing reads `{name}`"),
                "remove it",
            ),
            _ if uses_nri && configures => dead(
                "with NRI on, the toolkit leaves containerd alone",
                "remove it, or turn `cdi.nriPluginEnabled` off",
            ),
            "CONTAINERD_RUNTIME_CLASS"
                if entry["value"] == values["operator"]["runtimeClass"].as_str().unwrap_or("nvidia") =>
            {
                Finding {
                    severity: seatrial_config::Severity::Warning,
                    ..overwritten("it gets the same value, so remove it")
                }
            }
            "CONTAINERD_RUNTIME_CLASS" => overwritten("set `operator.runtimeClass`"),
            "RUNTIME_SOCKET" => overwritten("set CONTAINERD_SOCKET"),
            "RUNTIME" => overwritten("remove it: the runtime is detected from the nodes"),
            "RUNTIME_DROP_IN_CONFIG_HOST_PATH" if version >= WITH_CDI => overwritten("set RUNTIME_DROP_IN_CONFIG"),
            "RUNTIME_CONFIG" if version < WITH_CDI => overwritten("set CONTAINERD_CONFIG"),
            "RUNTIME_CONFIG" if has("CONTAINERD_CONFIG") => dead("CONTAINERD_CONFIG shadows it", "keep one of the two"),
            "RUNTIME_CONFIG_SOURCE" if has("RUNTIME_CONFIG_SOURCES") => {
                dead("RUNTIME_CONFIG_SOURCES shadows it", "remove that one")
            }
            "RUNTIME_CONFIG_OVERRIDE" | "CONTAINERD_RUNTIME_CONFIG_OVERRIDE" => {
                dead("the toolkit takes it but never applies it", "remove it")
            }
            "CONTAINERD_SET_AS_DEFAULT" if has("NVIDIA_RUNTIME_SET_AS_DEFAULT") => {
                dead("NVIDIA_RUNTIME_SET_AS_DEFAULT shadows it", "remove it")
            }
            "CONTAINERD_SET_AS_DEFAULT" if version >= WITH_CDI && uses_cdi(version, values) => dead(
                "with CDI on, the operator shadows it",
                "set NVIDIA_RUNTIME_SET_AS_DEFAULT, or `cdi.enabled: false`",
            ),
            _ if read().any(|known| known == name) => return None,
            _ => dead(
                "neither the operator nor its toolkit reads it",
                &suggest(name, read().filter(|it| it.len().abs_diff(name.len()) < 3), "remove it"),
            )
            .fixed_by(certain(name, read())),
        })
    };
    let mut findings: Vec<_> = list.children(&release.values["toolkit"]["env"]).into_iter().filter_map(judge).collect();
    if version == Version::new(25, 3, 3) && (has("CONTAINERD_CONFIG") || has("CONTAINERD_SOCKET")) {
        let message =
            "v25.3.3 mounts containerd's default paths before it reads CONTAINERD_CONFIG and CONTAINERD_SOCKET";
        findings.push(Finding::error(
            Code::NoEffect,
            &release.values_path.parent().key("version"),
            message,
            "use v25.3.4",
        ));
    }
    findings
}
