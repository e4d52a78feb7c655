//! SSH keys are derived from a cluster secret, so the CLI and the Machine controller agree without storing any.

use anyhow::{Result, anyhow};
use aws_lc_rs::hmac;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use ssh_key::private::{Ed25519Keypair, Ed25519PrivateKey};
use ssh_key::public::Ed25519PublicKey;
use ssh_key::{LineEnding, PrivateKey};

#[derive(Clone)]
pub struct SshKeys(hmac::Key);

/// A key pair in OpenSSH's formats.
pub struct SshKey {
    pub public: String,
    pub private: String,
}

impl SshKeys {
    /// The seed is the service account signing key, which only the cluster folder and the control planes have.
    pub fn new(service_account_key: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, service_account_key.trim().as_bytes()))
    }

    /// Returns the key that seatrial logs in with.
    pub fn login(&self) -> Result<SshKey> {
        self.derive("ssh login")
    }

    /// Returns a host key to give to an instance, for a cloud that cannot report the instance's own.
    pub fn host(&self, instance: &str) -> Result<SshKey> {
        self.derive(&format!("ssh host {instance}"))
    }

    fn derive(&self, purpose: &str) -> Result<SshKey> {
        let seed: [u8; 32] = hmac::sign(&self.0, purpose.as_bytes()).as_ref().try_into()?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|error| anyhow!("{error}"))?;
        let public = Ed25519PublicKey(pair.public_key().as_ref().try_into()?);
        let key = PrivateKey::from(Ed25519Keypair { public, private: Ed25519PrivateKey::from_bytes(&seed) });
        let encoded = key.public_key().to_openssh().and_then(|public| Ok((public, key.to_openssh(LineEnding::LF)?)));
        let (public, private) = encoded.map_err(|error| anyhow!("{error}"))?;
        Ok(SshKey { public, private: private.to_string() })
    }
}
