use std::fmt;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// A node's address. A plan for a cloud is made before the cloud has assigned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Option<Ipv4Addr>", into = "Option<Ipv4Addr>")]
pub enum NodeAddress {
    Assigned(Ipv4Addr),
    Pending,
}

impl NodeAddress {
    pub fn assigned(self) -> Option<Ipv4Addr> {
        match self {
            Self::Assigned(address) => Some(address),
            Self::Pending => None,
        }
    }
}

impl From<Option<Ipv4Addr>> for NodeAddress {
    fn from(address: Option<Ipv4Addr>) -> Self {
        // Folder format 2 stores 0.0.0.0 for an instance that had no address yet.
        address.filter(|address| !address.is_unspecified()).map_or(Self::Pending, Self::Assigned)
    }
}

impl From<NodeAddress> for Option<Ipv4Addr> {
    fn from(address: NodeAddress) -> Self {
        address.assigned()
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Assigned(address) => address.fmt(f),
            Self::Pending => f.write_str("<pending>"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_addresses_keep_their_meaning() {
        let read = |text| serde_json::from_str::<NodeAddress>(text).unwrap();
        assert_eq!([read("null"), read(r#""0.0.0.0""#)], [NodeAddress::Pending; 2]);
        assert_eq!(serde_json::to_string(&read(r#""192.0.2.1""#)).unwrap(), r#""192.0.2.1""#);
    }
}
