//! Schemas that select a special [`crate::shape::Shape`].

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

macro_rules! formats {
    ($($name:ident = $format:literal),*) => {$(
        pub(super) struct $name;

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                $format.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "format": $format})
            }
        }
    )*};
}

formats!(Scalar = "scalar", Flag = "flag", Cidr = "cidr", Release = "version");

pub type FreeMap = serde_json::Map<String, serde_json::Value>;
