//! Opens the Secrets that SOPS has encrypted for age keys.
//!
//! Each value is authenticated together with its key's name. As in Flux, the MAC over the whole file is
//! not checked, so that Kustomize or an editor may change a Secret's name, namespace and labels.

use std::io::Read;

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::aes::Aes256;
use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Revision;
use crate::diagnostic::Diagnostic;
use crate::fleet::{Object, json};
use crate::repo::{CIPHERTEXT, TextFile, tidy};

type Cipher = aes_gcm::AesGcm<Aes256, U32>;

#[derive(Default)]
pub struct AgeKeys(Vec<age::x25519::Identity>);

impl AgeKeys {
    /// As `age-keygen` writes it.
    pub fn parse(file: &TextFile) -> Result<Self> {
        let lines = file
            .text
            .lines()
            .map(str::trim)
            .zip(1..)
            .filter(|(it, _)| !it.is_empty() && !it.starts_with('#'));
        let keys = lines.map(|(line, number)| {
            line.parse().map_err(|_| {
                anyhow!(
                    "{}:{number}: this is no private key that starts with AGE-SECRET-KEY-1",
                    file.path
                )
            })
        });
        let keys = Self(keys.collect::<Result<_>>()?);
        ensure!(!keys.0.is_empty(), "{} has no key", file.path);
        Ok(keys)
    }

    pub fn open(&self, secret: &mut Object) -> Result<(), Diagnostic> {
        let sops = json::remove(&mut secret.0, &["sops"]).unwrap_or_default();
        let groups = json::items(&sops["key_groups"]);
        let recipients: Vec<&Value> =
            [&sops].into_iter().chain(groups).flat_map(|it| json::items(&it["age"])).collect();
        let refuse = |why: &str, hint: &str| {
            Diagnostic::error(format!("{} cannot be decrypted: {why}", secret.key())).hint(hint)
        };
        if recipients.is_empty() || groups.len() > 1 {
            return Err(refuse(
                "no single age key opens it",
                "encrypt it with `sops --age`; other kinds of keys are not supported",
            ));
        }
        if self.0.is_empty() {
            return Err(refuse("there is no key", "give the reconciler --age-key-file"));
        }
        let cipher = recipients
            .iter()
            .find_map(|it| self.cipher(json::text(&it["enc"])))
            .ok_or_else(|| {
                let public: Vec<String> =
                    self.0.iter().map(|key| key.to_public().to_string()).collect();
                refuse(
                    "it is for other keys",
                    &format!(
                        "add the recipient {}, and run `sops updatekeys`",
                        public.join(" or ")
                    ),
                )
            })?;
        let mut opened = secret.clone();
        for field in ["data", "stringData"] {
            for (key, value) in json::existing(&mut opened.0, &[field])
                .and_then(Value::as_object_mut)
                .into_iter()
                .flatten()
            {
                if let Some(sealed) = json::text(value).strip_prefix(CIPHERTEXT) {
                    let damaged = || {
                        refuse(
                            &format!("`{field}.{key}` is damaged, was moved, or is not text"),
                            "edit it with `sops`, put numbers in quotes, and keep all of one Secret in one file",
                        )
                    };
                    *value = decrypt(&cipher, sealed, &format!("{field}:{key}:"))
                        .ok_or_else(damaged)?
                        .into();
                }
            }
        }
        *secret = opened;
        Ok(())
    }

    /// With the file's own key, if one of these opens that.
    fn cipher(&self, armored: &str) -> Option<Cipher> {
        let decryptor =
            age::Decryptor::new_buffered(age::armor::ArmoredReader::new(armored.trim().as_bytes()))
                .ok()?;
        let mut key = Vec::new();
        decryptor.decrypt(self.0.iter().map(|it| it as _)).ok()?.read_to_end(&mut key).ok()?;
        Cipher::new_from_slice(&key).ok()
    }
}

/// Of `data:…,iv:…,tag:…,type:str]`.
fn decrypt(cipher: &Cipher, sealed: &str, path: &str) -> Option<String> {
    let mut parts = sealed
        .strip_suffix(",type:str]")?
        .split(',')
        .map(|it| BASE64_STANDARD.decode(it.split_once(':')?.1).ok());
    let (data, nonce, tag) = (parts.next()??, parts.next()??, parts.next()??);
    let payload = Payload { msg: &[data, tag].concat(), aad: path.as_bytes() };
    String::from_utf8(cipher.decrypt(nonce.as_slice().try_into().ok()?, payload).ok()?).ok()
}

impl Revision {
    /// A Secret that stays shut holds its application.
    pub fn decrypt(&mut self, keys: &AgeKeys) {
        for application in self.applications.values_mut() {
            let manifests = application.components.iter_mut().flat_map(|it| &mut it.manifests);
            for manifest in manifests.filter(|it| it.object.is_encrypted()) {
                let mut secret = manifest.object.to_object();
                match keys.open(&mut secret) {
                    Ok(()) => {
                        manifest.object = secret.into();
                        tidy(manifest, &mut application.problems);
                    }
                    Err(problem) => application.problems.push(problem.at(&manifest.position)),
                }
            }
        }
    }
}
