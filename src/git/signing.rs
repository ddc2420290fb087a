//! Ed25519 SSH signatures, in the form that `git verify-commit` checks.

use anyhow::{Context, Result, anyhow, ensure};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

pub(super) const COMMITTER_EMAIL: &str = "stowage@stowage.invalid";

#[derive(Clone)]
pub struct SigningKey(PrivateKey);

impl SigningKey {
    pub fn generate() -> Result<Self> {
        let mut seed = [0; ed25519_dalek::SECRET_KEY_LENGTH];
        getrandom::fill(&mut seed).map_err(|why| anyhow!("no randomness for a key: {why}"))?;
        Ok(Self(Ed25519Keypair::from(ed25519_dalek::SigningKey::from_bytes(&seed)).into()))
    }

    pub fn from_openssh(text: &[u8]) -> Result<Self> {
        let key =
            PrivateKey::from_openssh(text).ok().filter(|key| key.algorithm() == Algorithm::Ed25519);
        let key = key.context(
            "it is not an Ed25519 private key; make one with `ssh-keygen -t ed25519 -N ''`",
        )?;
        ensure!(!key.is_encrypted(), "it has a passphrase, which a reconciler cannot type");
        Ok(Self(key))
    }

    pub fn to_openssh(&self) -> Result<String> {
        Ok(self.0.to_openssh(LineEnding::LF)?.to_string())
    }

    pub fn public(&self) -> Result<String> {
        Ok(self.0.public_key().to_openssh()?)
    }

    /// The line for Git's `gpg.ssh.allowedSignersFile`.
    pub fn allowed_signer(&self) -> Result<String> {
        Ok(format!("{COMMITTER_EMAIL} {}", self.public()?))
    }

    /// As `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }

    pub fn sign(&self, purpose: &str, message: &[u8]) -> Result<String> {
        Ok(self
            .0
            .sign(purpose, HashAlg::Sha512, message)?
            .to_pem(LineEnding::LF)?
            .trim_end()
            .to_owned())
    }
}

/// The fingerprint of the Ed25519 key that has signed just this, if one has.
pub fn signer_of(purpose: &str, message: &[u8], signature: &str) -> Option<String> {
    let signature = SshSig::from_pem(signature).ok()?;
    let key = Some(PublicKey::from(signature.public_key().clone()))
        .filter(|it| it.algorithm() == Algorithm::Ed25519)?;
    key.verify(purpose, message, &signature)
        .ok()
        .map(|()| key.fingerprint(HashAlg::Sha256).to_string())
}
