//! The fields of `install-config.yaml`. Their doc comments are the user's documentation: see [`crate::shape::Field`].
//!
//! Every type has a default, required fields too, so that a file with mistakes can still be checked further.

/// Declares sections of the file.
macro_rules! sections {
    ($($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* })*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name { $($fields)* }
    )*};
}

/// Declares the values of a field. The first is the default.
macro_rules! choices {
    ($(pub enum $name:ident { $first:ident = $first_text:literal $(, $variant:ident = $text:literal)* $(,)? })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            #[default]
            #[serde(rename = $first_text)]
            $first,
            $(#[serde(rename = $text)] $variant),*
        }

        impl $name {
            pub const ALL: &[Self] = &[Self::$first, $(Self::$variant),*];

            /// How the file spells it.
            pub const fn name(self) -> &'static str {
                match self { Self::$first => $first_text, $(Self::$variant => $text),* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.name())
            }
        }
    )*};
}

mod addons;
mod clouds;
mod endpoint;
mod formats;
mod gcp;
mod ibmcloud;
mod install_config;
mod kubernetes;
mod machine;
mod networking;
mod platform;
mod platform_kind;
mod pool;
mod taint;

pub use addons::*;
pub use clouds::*;
pub use endpoint::*;
pub use formats::FreeMap;
pub use gcp::*;
pub use ibmcloud::*;
pub use install_config::*;
pub use kubernetes::*;
pub use machine::*;
pub use networking::*;
pub use platform::*;
pub use platform_kind::*;
pub use pool::*;
pub use taint::*;
