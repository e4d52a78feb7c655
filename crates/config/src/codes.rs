/// Declares each code with its name, whether `allow` may overrule it, and the text that `explain` prints.
macro_rules! codes {
    ($($variant:ident $name:literal $overrulable:literal $text:literal;)*) => {
        /// The stable name of a kind of finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum Code { $(#[serde(rename = $name)] $variant),* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            /// Whether this is a judgement of ours that can be wrong for a user.
            pub fn can_be_allowed(self) -> bool {
                match self { $(Self::$variant => $overrulable),* }
            }

            pub fn explanation(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }
        }
    };
}

codes! {
    Unreadable "unreadable-file" false
        "A file is missing, cannot be read, or is not UTF-8 text. Relative paths start at the folder of the \
         install-config.";
    Syntax "syntax" false
        "The text is not valid YAML (or TOML, for containerd), indents with tabs, or holds several documents.";
    TooLarge "too-large" false
        "A file may have 8 MiB, 64 levels of nesting and 500,000 values, counted with its aliases expanded.";
    DuplicateKey "duplicate-key" false
        "A key stands twice in one mapping. Most tools keep the last and drop the first without a word.";
    UnknownField "unknown-field" false
        "No such field exists here. `seatrial explain` lists the fields of every section.";
    MisplacedField "misplaced-field" false
        "The field exists, but at another level. Usually its indentation is wrong.";
    MissingField "missing-field" false "A required field is absent.";
    WrongType "wrong-type" false "The value is of another kind than the field takes, such as a list for a number.";
    AmbiguousValue "ambiguous-value" false
        "YAML readers disagree about this unquoted value: `no` may be text or false, `0123` may be 123 or 83, and \
         `1.30` may become 1.3. Quote it if it is text.";
    InvalidValue "invalid-value" false "The value is of the right kind but not one that the field allows.";
    InvalidName "invalid-name" false
        "A name, or one that seatrial derives from it, breaks the rules of Kubernetes or of the platform.";
    Unsupported "unsupported" false
        "The setting means something to OpenShift or to Kubernetes, but seatrial does not offer it.";

    Conflict "conflict" false "Two settings contradict each other, or name the same thing twice.";
    NetworkOverlap "network-overlap" false
        "Pod, Service and machine networks must not share addresses, or traffic goes to the wrong place.";
    NetworkTooSmall "network-too-small" false
        "Each node needs an address and a pod subnet of its own, and the Service network needs room for DNS.";
    TooManyPods "too-many-pods" true
        "`maxPods` exceeds the addresses in a node's pod subnet, so pods would be scheduled that cannot start.";
    EvenControlPlanes "even-control-planes" true
        "etcd needs a majority. An even number of members survives no more failures than one member fewer.";
    ManagedSetting "managed-setting" false
        "seatrial sets this flag, key or file itself, and the cluster depends on its value.";
    NoEffect "no-effect" true "The setting would be accepted and then do nothing.";
    Inactive "inactive" true
        "The value is real, but changes nothing as things stand: its feature is off, or the chart reads it only on a \
         running cluster.";
    UnsupportedPairing "unsupported-pairing" true
        "The add-on's maker does not support this release of it on this release of Kubernetes.";
    MissingKind "missing-kind" true
        "An add-on needs a custom resource or a CSI driver that nothing before it installs.";
    NotOurs "not-ours" false
        "The cluster has a release or class in the way that this folder did not make. seatrial takes nothing over.";
    BreaksCluster "breaks-cluster" true
        "The component accepts the setting, but the cluster would not come up or would not be safe with it.";
    MissingNodeFile "missing-node-file" true
        "A setting names a file on the node that no `files` entry provides. Allow this finding if something \
         else puts the file there.";
    ExposedSecret "exposed-secret" true "A secret would stand where other users of a node or the cluster can read it.";
    Refused "refused" false "The component's own binary, of the file's version, refused this setting in the trial.";
    Deprecated "deprecated" true "The setting works in this version, but its maker says that it will go or has gone.";
    Unjudged "unjudged" true
        "A setting could not be judged: it needs a network or a node, which the trial lacks, or the cloud did not say.";
    CannotChange "cannot-change" false "The field cannot change once the cluster exists.";
    HostUnreachable "host-unreachable" false "seatrial cannot log in to a host, trust its key, or become root there.";
    HostUnfit "host-unfit" true "A host lacks something that Kubernetes needs.";
    HostInUse "host-in-use" false
        "A host holds a Kubernetes, etcd data, a container runtime or a file that this cluster did not put there. \
         seatrial never overwrites it.";
    CloudAccess "cloud-access" false "The cloud has no credentials from you, refuses them, or does not answer.";
    CloudPermission "cloud-permission" true "The credentials lack a permission that making or destroying the cluster needs.";
    NotInCloud "not-in-cloud" false
        "The cloud does not have what the file names, does not have it in that zone, or has it in a state of no use.";
    OverQuota "over-quota" true "What would be made exceeds a quota, or the room on a dedicated host.";
    RemovedApi "removed-api" true
        "A client still calls a version of an API that the new release of Kubernetes no longer serves.";
    UnusedAllow "unused-allow" false "An `allow` entry matches no finding, so it would hide a future one unseen.";
}

impl Code {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.name() == name)
    }
}
