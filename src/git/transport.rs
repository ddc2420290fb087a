//! Fetching and pushing over HTTPS and SSH.
//!
//! No certificate callback is set, so libgit2 verifies TLS against the system's roots and host
//! keys against `~/.ssh/known_hosts`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Once;

use anyhow::{Result, anyhow, ensure};
use git2::{
    AutotagOption, Cred, CredentialType, ErrorClass, ErrorCode, FetchOptions, Oid, ProxyOptions,
    PushOptions, RemoteCallbacks, RemoteRedirect, Repository,
};

use super::Token;
use super::location::Login;

const SILENCE_LIMIT_MS: i32 = 30_000;

#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Option<String>,
    pub token: Option<Token>,
    pub ssh_key: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("its commits are over the limit of {0} MiB")]
pub struct TooLarge(usize);

pub struct Transport<'a> {
    pub url: &'a str,
    pub login: Option<&'a Login>,
    pub credentials: &'a Credentials,
    /// Of one fetch.
    pub most_bytes: usize,
}

/// Without this a server that stops answering would block a fetch for ever.
#[expect(unsafe_code, reason = "git2 offers these two settings only as unsafe functions")]
pub fn limit_waiting() {
    static SET: Once = Once::new();
    // SAFETY: they write libgit2's globals. That happens once, before the first connection, and
    // every connection is made by a `Source`, which calls this when it is opened.
    SET.call_once(|| unsafe {
        let _ = git2::opts::set_server_connect_timeout_in_milliseconds(SILENCE_LIMIT_MS);
        let _ = git2::opts::set_server_timeout_in_milliseconds(SILENCE_LIMIT_MS);
    });
}

impl Transport<'_> {
    /// Fetches whichever of `references` exist, and returns the refs that the server has now.
    pub fn fetch(
        &self,
        cache: &Repository,
        references: &[String],
    ) -> Result<BTreeMap<String, Oid>> {
        let refspecs: Vec<String> =
            references.iter().map(|name| format!("+{name}:{name}")).collect();
        let is_too_large = Cell::new(false);
        let mut callbacks = self.callbacks()?;
        callbacks.transfer_progress(|progress| {
            is_too_large.set(progress.received_bytes() > self.most_bytes);
            !is_too_large.get()
        });
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(callbacks)
            .proxy_options(proxy())
            .follow_redirects(RemoteRedirect::None);
        options.download_tags(AutotagOption::None).update_fetchhead(false);
        let mut remote = cache.remote_anonymous(self.url)?;
        let fetched = remote.fetch(&refspecs, Some(&mut options), None);
        ensure!(!is_too_large.get(), TooLarge(self.most_bytes >> 20));
        fetched.map_err(|error| self.explain("fetch from", &error))?;
        Ok(remote.list()?.iter().map(|head| (head.name().to_owned(), head.oid())).collect())
    }

    /// Never forces, so that another writer's commit is never lost.
    pub fn push(&self, cache: &Repository, commit: Oid, reference: &str) -> Result<()> {
        let refusal = RefCell::new(None);
        let mut callbacks = self.callbacks()?;
        callbacks.push_update_reference(|_, why| {
            refusal.replace(why.map(str::to_owned));
            Ok(())
        });
        let mut options = PushOptions::new();
        options
            .remote_callbacks(callbacks)
            .proxy_options(proxy())
            .follow_redirects(RemoteRedirect::None);
        let mut remote = cache.remote_anonymous(self.url)?;
        remote
            .push(&[format!("{commit}:{reference}")], Some(&mut options))
            .map_err(|error| self.explain("push to", &error))?;
        refusal.take().map_or(Ok(()), |why| Err(anyhow!("{} refused the push: {why}", self.url)))
    }

    fn callbacks<'c>(&self) -> Result<RemoteCallbacks<'c>> {
        let mut login = self.https_login()?;
        let mut keys = self.ssh_keys().into_iter();
        let mut callbacks = RemoteCallbacks::new();
        // libgit2 asks again after each refusal, so each credential is offered only once.
        callbacks.credentials(move |_, user, wanted| {
            let user = user.unwrap_or("git");
            let offer = if wanted.contains(CredentialType::USERNAME) {
                Some(Cred::username(user))
            } else if wanted.contains(CredentialType::SSH_KEY) {
                keys.next().map(|key| {
                    key.map_or_else(
                        || Cred::ssh_key_from_agent(user),
                        |key| Cred::ssh_key(user, None, &key, None),
                    )
                })
            } else {
                login
                    .take()
                    .map(|Login { user, password }| Cred::userpass_plaintext(&user, &password))
            };
            offer.unwrap_or_else(|| {
                Err(git2::Error::new(
                    ErrorCode::Auth,
                    ErrorClass::Callback,
                    "no credential was accepted",
                ))
            })
        });
        Ok(callbacks)
    }

    fn https_login(&self) -> Result<Option<Login>> {
        let Credentials { user, token, .. } = self.credentials;
        let Some(token) = token else { return Ok(self.login.cloned()) };
        let user = user.as_deref().or(self.login.map(|login| login.user.as_str())).unwrap_or("git");
        Ok(Some(Login { user: user.to_owned(), password: token.read()? }))
    }

    /// `None` stands for the SSH agent.
    fn ssh_keys(&self) -> Vec<Option<PathBuf>> {
        if let Some(key) = &self.credentials.ssh_key {
            return vec![Some(key.clone())];
        }
        let agent = std::env::var_os("SSH_AUTH_SOCK").map(|_| None);
        let usual = ["id_ed25519", "id_ecdsa", "id_rsa"]
            .map(|name| Some(std::env::home_dir()?.join(".ssh").join(name)));
        agent
            .into_iter()
            .chain(usual.into_iter().filter(|key| key.as_ref().is_some_and(|key| key.exists())))
            .collect()
    }

    fn explain(&self, action: &str, error: &git2::Error) -> anyhow::Error {
        let hint = match (error.code(), self.url.starts_with("http")) {
            (ErrorCode::Auth, true) => {
                "; give a valid token with --token-file or STOWAGE_GIT_TOKEN"
            }
            (ErrorCode::Auth, false) => {
                "; give a key that has access, and no passphrase, with --ssh-key"
            }
            (ErrorCode::Certificate, true) => "; to trust a private authority, set SSL_CERT_FILE",
            (ErrorCode::Certificate, false) => "; the host's key must be in ~/.ssh/known_hosts",
            _ => "",
        };
        anyhow!("cannot {action} {}: {}{hint}", self.url, error.message())
    }
}

fn proxy<'a>() -> ProxyOptions<'a> {
    let mut proxy = ProxyOptions::new();
    proxy.auto();
    proxy
}
