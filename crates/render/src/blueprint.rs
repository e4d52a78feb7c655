//! The input of all rendering.

use seatrial_spec::Spec;

use crate::keys::Keyring;
use crate::layout::{Layout, Node};

/// All that decides what is shipped, but for the machines' facts.
#[derive(Clone)]
pub struct Blueprint {
    pub spec: Spec,
    pub layout: Layout,
    /// Nodes on their way out, which must stay reachable until they are drained.
    pub leaving: Vec<Node>,
    pub keys: Keyring,
}

impl Blueprint {
    /// A blueprint for hosts that have not been asked, with keys made for the occasion.
    pub fn provisional(spec: Spec) -> anyhow::Result<Self> {
        let layout = Layout::provisional(&spec)?;
        let mut keys = Keyring::generate()?;
        keys.provide(&spec, &layout)?;
        Ok(Self { spec, layout, leaving: Vec::new(), keys })
    }
}
