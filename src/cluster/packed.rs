//! Gzipped JSON in one of Stowage's ConfigMaps, with a format version beside it.

use std::io::{Read, Write};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::fleet::{Object, ObjectKey, json};

/// A ConfigMap holds 1 MiB.
const LARGEST_PACKED: usize = 1_040_000;
const LARGEST_UNPACKED: u64 = 64 << 20;

pub struct Packing {
    pub format: &'static str,
    pub content_key: &'static str,
}

impl Packing {
    /// `None` if the content is too large.
    pub fn pack(&self, key: &ObjectKey, content: &impl Serialize) -> Result<Option<Object>> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&serde_json::to_vec(content)?)?;
        let packed = packer.finish()?;
        Ok((packed.len() <= LARGEST_PACKED).then(|| {
            Object(json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": key.name, "namespace": key.namespace},
                "data": {"format": self.format},
                "binaryData": {self.content_key: BASE64_STANDARD.encode(packed)},
            }))
        }))
    }

    pub fn unpack<T: DeserializeOwned>(&self, stored: &Object) -> Result<T> {
        let (format, own) = (json::text(stored.at(&["data", "format"])), self.format);
        ensure!(
            format == own,
            "it has format `{format}`, and this version of Stowage reads format {own}"
        );
        let packed =
            BASE64_STANDARD.decode(json::text(stored.at(&["binaryData", self.content_key])))?;
        let mut text = Vec::new();
        GzDecoder::new(packed.as_slice()).take(LARGEST_UNPACKED).read_to_end(&mut text)?;
        Ok(serde_json::from_slice(&text)?)
    }
}
