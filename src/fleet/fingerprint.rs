//! Digests that tell whether something has changed.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// It stays in memory, since a Secret could be guessed from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint([u8; 32]);

/// A fingerprint that is safe to store: without the key, it says nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal(#[serde(with = "hex")] [u8; 8]);

#[derive(Clone)]
pub struct SealKey(Fingerprint);

impl Fingerprint {
    pub fn of(content: &impl Serialize) -> Self {
        Self::of_bytes(&serde_json::to_vec(content).unwrap_or_default())
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl SealKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(Fingerprint::of_bytes(secret))
    }

    pub fn seal(&self, parts: impl IntoIterator<Item = Fingerprint>) -> Seal {
        let keyed = Sha256::new_with_prefix(self.0.0);
        let digest = parts.into_iter().fold(keyed, |all, part| all.chain_update(part.0)).finalize();
        Seal(std::array::from_fn(|index| digest[index]))
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}
