//! The input of all rendering.

use seatrial_spec::Spec;

use crate::keys::Keyring;
use crate::layout::{Layout, Node};

/// Everything that rendering depends on, except each machine's facts.
#[derive(Clone)]
pub struct Blueprint {
    pub spec: Spec,
    pub layout: Layout,
    /// Nodes that are being removed, which must stay reachable until they are drained.
    pub leaving: Vec<Node>,
    pub keys: Keyring,
}

impl Blueprint {
    /// Returns a blueprint with throw-away keys, for hosts that have not been contacted.
    pub fn provisional(spec: Spec) -> anyhow::Result<Self> {
        let layout = Layout::provisional(&spec)?;
        let mut keys = Keyring::generate()?;
        keys.provide(&spec, &layout)?;
        Ok(Self { spec, layout, leaving: Vec::new(), keys })
    }
}
