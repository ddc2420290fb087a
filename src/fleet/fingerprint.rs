//! Digests that tell whether something has changed.

use std::fmt;

use aes_gcm::Aes256Gcm;
use aes_gcm::aead::{Aead, KeyInit};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// It stays in memory, since a Secret could be guessed from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint([u8; 32]);

/// A fingerprint that is safe to store: without the key, it says nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seal(#[serde(with = "hex")] [u8; 8]);

/// A value that is safe to store: only the key reads it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locked(String);

const NONCE_BYTES: usize = 12;

#[derive(Clone)]
pub struct SealKey(Fingerprint);

impl Fingerprint {
    pub fn of(content: &impl Serialize) -> Self {
        Self::of_bytes(&serde_json::to_vec(content).unwrap_or_default())
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self::of_bytes(&[self.0, other.0].concat())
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

    /// The nonce follows from the value, so that the same value is the same when locked.
    pub fn lock(&self, value: &impl Serialize) -> Option<Locked> {
        let plain = serde_json::to_vec(value).ok()?;
        let nonce = self.0.and(Fingerprint::of(&"nonce")).and(Fingerprint::of_bytes(&plain));
        let nonce = &nonce.0[..NONCE_BYTES];
        let sealed = self.cipher().encrypt(nonce.try_into().ok()?, &*plain).ok()?;
        Some(Locked(BASE64_STANDARD.encode([nonce, &sealed].concat())))
    }

    pub fn unlock<T: DeserializeOwned>(&self, Locked(text): &Locked) -> Option<T> {
        let bytes = BASE64_STANDARD.decode(text).ok()?;
        let (nonce, sealed) = bytes.split_at_checked(NONCE_BYTES)?;
        serde_json::from_slice(&self.cipher().decrypt(nonce.try_into().ok()?, sealed).ok()?).ok()
    }

    /// The constant comes first, as no seal begins with it.
    fn cipher(&self) -> Aes256Gcm {
        Aes256Gcm::new(&Fingerprint::of(&"cipher").and(self.0).0.into())
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}
