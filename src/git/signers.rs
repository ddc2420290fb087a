//! Git's `allowed_signers` file, and whether a commit is signed by one of its keys.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ssh_key::{PublicKey, SshSig};

use crate::repo::TextFile;

const NAMESPACE: &str = "git";

pub struct AllowedSigners(Vec<Signer>);

struct Signer {
    key: PublicKey,
    signs_commits: bool,
    /// In seconds since 1970.
    valid: RangeInclusive<i64>,
}

pub struct Signed {
    pub signature: Vec<u8>,
    pub content: Vec<u8>,
}

impl AllowedSigners {
    /// It is read for each commit, so that keys can be added and revoked.
    pub fn read(file: &Path) -> Result<Self> {
        let name = file.display().to_string();
        let bytes = std::fs::read(file).with_context(|| format!("cannot read {name}"))?;
        let text = TextFile::decode(&name.as_str().into(), &bytes)
            .map_err(|why| anyhow::anyhow!(why.headline()))?
            .text;
        let lines = text
            .lines()
            .map(str::trim)
            .zip(1..)
            .filter(|(it, _)| !it.is_empty() && !it.starts_with('#'));
        let signers = lines
            .map(|(line, number)| Signer::parse(line).with_context(|| format!("{name}:{number}")));
        let signers: Vec<Signer> = signers.collect::<Result<_>>()?;
        ensure!(
            !signers.is_empty(),
            "{name} has no key; write lines such as `name@example.com ssh-ed25519 AAAA…`"
        );
        Ok(Self(signers))
    }

    /// `time` is the commit's. The error goes on from "commit 1a2b3c4d".
    pub fn verify(&self, signed: Option<&Signed>, time: i64) -> Result<(), &'static str> {
        let Signed { signature, content } = signed.ok_or("is not signed")?;
        let signature = SshSig::from_pem(signature.trim_ascii())
            .map_err(|_| "has a signature that is not by an SSH key")?;
        let mut own = self
            .0
            .iter()
            .filter(|it| it.signs_commits && it.key.key_data() == signature.public_key())
            .peekable();
        own.peek().ok_or("is signed by a key that is not allowed")?;
        let signer = own
            .find(|it| it.valid.contains(&time))
            .ok_or("is signed by a key that is not valid at its date")?;
        signer
            .key
            .verify(NAMESPACE, content, &signature)
            .map_err(|_| "does not match its signature")
    }
}

impl Signer {
    /// Principals, options if any, and a key. A line of a `.pub` file will do too.
    fn parse(line: &str) -> Result<Self> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let key_at =
            |index: usize| PublicKey::from_openssh(&words.get(index..index + 2)?.join(" ")).ok();
        let found = (0..words.len()).find_map(|index| Some((index, key_at(index)?)));
        let (index, key) = found.context("there is no public SSH key in this line")?;
        let (mut signs_commits, mut from, mut until) = (true, i64::MIN, i64::MAX);
        let options = words[..index]
            .iter()
            .skip(1)
            .filter(|it| it.contains('=') || it.contains("cert-authority"));
        let mut is_quoted = false;
        let is_between = |character| {
            is_quoted ^= character == '"';
            character == ',' && !is_quoted
        };
        for option in options
            .copied()
            .collect::<Vec<_>>()
            .join(",")
            .split(is_between)
            .filter(|it| !it.is_empty())
        {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            match (name.to_lowercase().as_str(), value.trim_matches('"')) {
                ("namespaces", all) => {
                    signs_commits = all.split(',').any(|it| it == NAMESPACE || it == "*")
                }
                ("valid-after", time) => from = seconds(time)?,
                ("valid-before", time) => until = seconds(time)?,
                _ => bail!("the option `{name}` is not supported"),
            }
        }
        Ok(Self { key, signs_commits, valid: from..=until })
    }
}

/// In UTC.
fn seconds(text: &str) -> Result<i64> {
    let digits = format!("{:0<14}", text.trim_end_matches('Z'));
    let time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S", digits)
        .and_then(|it| it.to_zoned(jiff::tz::TimeZone::UTC));
    Ok(time
        .ok()
        .with_context(|| format!("`{text}` is not a time such as 20270131 or 202701311200"))?
        .timestamp()
        .as_second())
}
