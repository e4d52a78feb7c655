//! conda-forge's index. It is hundreds of megabytes of JSON, so it is filtered while it is read.

use std::fmt;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result};
use rattler_conda_types::{Channel, ChannelConfig, Subdir, Version};
use seatrial_base::Arch;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::download::Downloader;
use crate::offer::{Offer, is_sha256};

#[derive(Deserialize)]
struct Record {
    name: String,
    version: Version,
    build_number: u64,
    sha256: Option<String>,
}

pub(crate) async fn offers(
    names: Vec<&'static str>,
    arch: Arch,
    downloader: &Downloader,
    folder: &Path,
) -> Result<Vec<Offer>> {
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir("/".into()));
    let base = channel.platform_url(if arch == Arch::Amd64 { Subdir::Linux64 } else { Subdir::LinuxAarch64 });
    let file = downloader.fetch(base.join("repodata.json.zst")?.as_str(), None, "index of conda-forge", folder).await?;
    let sifted = tokio::task::spawn_blocking(move || {
        let mut records = Vec::new();
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(zstd::Decoder::new(file)?));
        IndexFilter { names: &names, records: &mut records }.deserialize(&mut json)?;
        anyhow::Ok(records)
    });
    let mut records = sifted.await?.context("the index of conda-forge is damaged")?;
    records.sort_by(|(_, a), (_, b)| (&a.version, a.build_number).cmp(&(&b.version, b.build_number)));
    let offer = |(file, record): (String, Record)| {
        let url = base.join(&file).ok()?.into();
        let sha256 = record.sha256.filter(|it| is_sha256(it))?;
        Some(Offer { name: record.name, version: record.version.to_string(), url, sha256 })
    };
    Ok(records.into_iter().filter_map(offer).collect())
}

/// Reads the index, or one of its two maps from file name to record.
struct IndexFilter<'a> {
    names: &'a [&'a str],
    records: &'a mut Vec<(String, Record)>,
}

impl<'de> DeserializeSeed<'de> for IndexFilter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for IndexFilter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "packages" || key == "packages.conda" {
                map.next_value_seed(IndexFilter { names: self.names, records: self.records })?;
            } else if key.rsplitn(3, '-').nth(2).is_some_and(|name| self.names.contains(&name)) {
                self.records.push((key, map.next_value()?));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
