//! A repository, local or remote, read and written without a checkout.
//!
//! A remote one is fetched into a temporary folder that lives as long as the process, so a crash
//! leaves no lock or half-written pack behind for the next start.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use git2::build::TreeUpdateBuilder;
use git2::{ErrorCode, FileMode, Oid, Reference, Repository, Signature};

use super::cache::Cache;
use super::commit_files::CommitFiles;
use super::signers::Signed;
use super::transport::{self, Transport};
use super::{Credentials, Location, RefWatcher, SigningKey, Token};
use crate::fleet::{Moment, RevisionId};
use crate::repo::{Files, Tree};

const STALE_LOCK: Duration = Duration::from_secs(5);
const MOST_UNTRUSTED_BYTES: usize = 256 << 20;

pub struct Source {
    location: Location,
    credentials: Credentials,
    git_dir: PathBuf,
    /// The names that have stood for a branch.
    branches: Mutex<BTreeSet<String>>,
    _cache: Option<Cache>,
}

pub struct Commit {
    pub id: RevisionId,
    /// Seconds since 1970.
    pub time: i64,
    pub message: String,
}

impl Commit {
    fn of(commit: &git2::Commit) -> Self {
        Self {
            id: RevisionId::new(&commit.id().to_string()),
            time: commit.time().seconds(),
            message: String::from_utf8_lossy(commit.message_bytes()).into_owned(),
        }
    }

    pub fn moment(&self) -> Moment {
        Moment::from_seconds(self.time)
    }
}

impl Source {
    pub fn open(location: Location, credentials: Credentials) -> Result<Self> {
        transport::limit_waiting();
        let Location::Local(path) = &location else {
            let cache = Cache::new().context("cannot make a temporary folder")?;
            Repository::init_bare(cache.path())?;
            return Ok(Self {
                location,
                credentials,
                git_dir: cache.path().to_owned(),
                branches: Mutex::default(),
                _cache: Some(cache),
            });
        };
        let repository = Repository::open(path).map_err(|error| match error.code() {
            ErrorCode::NotFound => anyhow!("{location} is not the top folder of a Git repository; name that, and the folder inside it with --path"),
            _ => anyhow!("cannot open {location}: {}", error.message()),
        })?;
        let location = Location::Local(path.canonicalize()?);
        Ok(Self {
            location,
            credentials,
            git_dir: repository.commondir().canonicalize()?,
            branches: Mutex::default(),
            _cache: None,
        })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// What it logs in with over HTTPS. In a URL, a token may stand in the place of the user.
    pub fn token(&self) -> Option<Token> {
        let in_url = self.transport().and_then(|transport| transport.login).map(|login| {
            Token::Text(
                if login.password.is_empty() { &login.user } else { &login.password }.clone(),
            )
        });
        self.credentials.token.clone().or(in_url)
    }

    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    /// Where a local clone came from.
    pub fn origin(&self) -> Option<Self> {
        let url = self.repository().ok()?.find_remote("origin").ok()?.url().ok()?.to_owned();
        Self::open(Location::parse(&url).ok()?, self.credentials.clone()).ok()
    }

    /// Calls `on_change` when a ref of a local repository may have moved. A remote one is polled.
    pub fn watch(&self, on_change: impl Fn() + Send + 'static) -> Result<Option<RefWatcher>> {
        self.transport().is_none().then(|| RefWatcher::start(&self.git_dir, on_change)).transpose()
    }

    /// The commit that a branch, a tag or a full commit id stands for now.
    pub fn resolve(&self, name: &str) -> Result<RevisionId> {
        self.look_up(name)?.with_context(|| {
            format!(
                "{} has no branch, tag or commit `{name}`; push one, or name another with --ref",
                self.location
            )
        })
    }

    /// As `resolve`. A clone also knows the branches of its origin, and all else that `git` takes.
    pub fn find(&self, name: &str) -> Result<Option<RevisionId>> {
        if self.transport().is_some() {
            return self.look_up(name);
        }
        let repository = self.repository()?;
        let commit = |name: &str| repository.revparse_single(name).ok()?.peel_to_commit().ok();
        let found = commit(name).or_else(|| commit(&format!("refs/remotes/origin/{name}")));
        Ok(found.map(|commit| Commit::of(&commit).id))
    }

    /// Fetches a ref that a stranger may have written, unless `commit` is here. Says whether it now is.
    pub fn fetch_untrusted(&self, reference: &str, commit: &RevisionId) -> Result<bool> {
        let (repository, id) = (self.repository()?, Oid::from_str(commit.as_str())?);
        if let Some(transport) = self.transport().filter(|_| repository.find_commit(id).is_err()) {
            Transport { most_bytes: MOST_UNTRUSTED_BYTES, ..transport }
                .fetch(&repository, &[reference.to_owned()])?;
        }
        Ok(repository.find_commit(id).is_ok())
    }

    fn look_up(&self, name: &str) -> Result<Option<RevisionId>> {
        let repository = self.repository()?;
        let target = match Oid::from_str(name).ok().filter(|_| name.len() == 40) {
            Some(id) if repository.find_commit(id).is_ok() => Some(id),
            Some(id) => {
                let everything = ["refs/heads/*".to_owned(), "refs/tags/*".to_owned()];
                self.transport()
                    .map(|transport| transport.fetch(&repository, &everything))
                    .transpose()?;
                Some(id)
            }
            None if name.starts_with("refs/") => self.target(&repository, name)?,
            None => self.branch_or_tag(&repository, name)?,
        };
        let commit =
            target.and_then(|id| repository.find_object(id, None).ok()?.peel_to_commit().ok());
        Ok(commit.map(|commit| Commit::of(&commit).id))
    }

    /// When a branch goes, an old tag of its name does not take its place.
    fn branch_or_tag(&self, repository: &Repository, name: &str) -> Result<Option<Oid>> {
        let branch = self.target(repository, &format!("refs/heads/{name}"))?;
        let mut branches = self.branches.lock().unwrap_or_else(PoisonError::into_inner);
        branches.extend(branch.map(|_| name.to_owned()));
        if branches.contains(name) {
            return Ok(branch);
        }
        drop(branches);
        self.target(repository, &format!("refs/tags/{name}"))
    }

    pub fn branch(&self, name: &str) -> Result<Option<Commit>> {
        let repository = self.repository()?;
        let Some(id) = self.target(&repository, &format!("refs/heads/{name}"))? else {
            return Ok(None);
        };
        Ok(Some(Commit::of(&repository.find_commit(id)?)))
    }

    /// As `branch`. In a clone, what was fetched of its origin's counts too, if that is newer.
    pub fn known_branch(&self, name: &str) -> Result<Option<Commit>> {
        let repository = self.repository()?;
        let fetched = repository.refname_to_id(&format!("refs/remotes/origin/{name}"));
        let fetched = fetched.and_then(|id| repository.find_commit(id)).map(|it| Commit::of(&it));
        Ok(fetched.into_iter().chain(self.branch(name)?).max_by_key(|commit| commit.time))
    }

    /// The committer's, in seconds since 1970.
    pub fn time_of(&self, id: &RevisionId) -> Result<i64> {
        Ok(self.repository()?.find_commit(Oid::from_str(id.as_str())?)?.time().seconds())
    }

    pub fn signature(&self, id: &RevisionId) -> Result<Option<Signed>> {
        let found = self.repository()?.extract_signature(&Oid::from_str(id.as_str())?, None).ok();
        Ok(found.map(|(signature, content)| Signed {
            signature: signature.to_vec(),
            content: content.to_vec(),
        }))
    }

    /// `None` if one of them is not here.
    pub fn descends(&self, commit: &RevisionId, ancestor: &RevisionId) -> Option<bool> {
        let [commit, ancestor] = [commit, ancestor].map(|id| Oid::from_str(id.as_str()).ok());
        self.repository().ok()?.graph_descendant_of(commit?, ancestor?).ok()
    }

    /// A commit and its first parents, the newest first.
    pub fn log(&self, tip: &RevisionId, most: usize) -> Result<Vec<Commit>> {
        let repository = self.repository()?;
        let tip = repository.find_commit(Oid::from_str(tip.as_str())?)?;
        let commits = std::iter::successors(Some(tip), |commit| commit.parent(0).ok());
        Ok(commits.take(most).map(|commit| Commit::of(&commit)).collect())
    }

    fn target(&self, repository: &Repository, reference: &str) -> Result<Option<Oid>> {
        ensure!(Reference::is_valid_name(reference), "that cannot be the name of a branch or tag");
        let Some(transport) = self.transport() else {
            return Ok(repository.refname_to_id(reference).ok());
        };
        // What the server says counts. The cache may still hold a branch that is gone.
        Ok(transport.fetch(repository, &[reference.to_owned()])?.get(reference).copied())
    }

    /// The files under `path` in a commit. The inner error is the commit's own fault.
    pub fn tree(&self, revision: &RevisionId, path: &str) -> Result<Result<Tree, String>> {
        let repository = self.repository()?;
        Ok(Tree::read(&CommitFiles::new(&repository, revision)?, path))
    }

    pub fn file(&self, revision: &RevisionId, path: &str) -> Result<Vec<u8>> {
        let repository = self.repository()?;
        CommitFiles::new(&repository, revision)?.read(path).map_err(|why| anyhow!(why))
    }

    /// Adds a signed commit of exactly `files` to a branch. Fails if the branch has left `parent`.
    pub fn commit(
        &self,
        branch: &str,
        parent: Option<&RevisionId>,
        files: impl Iterator<Item = (String, String)>,
        message: &str,
        key: &SigningKey,
    ) -> Result<RevisionId> {
        let repository = self.repository()?;
        let parent =
            parent.map(|id| repository.find_commit(Oid::from_str(id.as_str())?)).transpose()?;
        let author = Signature::now("Stowage", super::signing::COMMITTER_EMAIL)?;
        let tree = write_tree(&repository, files)?;
        let content = repository.commit_create_buffer(
            &author,
            &author,
            message,
            &tree,
            &Vec::from_iter(&parent),
        )?;
        let id = repository.commit_signed(content.as_str()?, &key.sign("git", &content)?, None)?;
        let reference = format!("refs/heads/{branch}");
        // Only Stowage writes this ref, and one that was killed meanwhile would block it for ever.
        let lock = self.git_dir.join(format!("{reference}.lock"));
        if std::fs::metadata(&lock)
            .and_then(|it| it.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE_LOCK))
        {
            std::fs::remove_file(&lock)?;
        }
        match (self.transport(), &parent) {
            (Some(transport), _) => transport.push(&repository, id, &reference)?,
            (None, Some(parent)) => {
                drop(repository.reference_matching(&reference, id, true, parent.id(), "status")?)
            }
            (None, None) => drop(repository.reference(&reference, id, false, "status")?),
        }
        Ok(RevisionId::new(&id.to_string()))
    }

    /// Opened for each operation, since a `Repository` cannot be shared between threads.
    fn repository(&self) -> Result<Repository> {
        match Repository::open(&self.git_dir) {
            Ok(repository) => Ok(repository),
            Err(error) => bail!("cannot open {}: {}", self.location, error.message()),
        }
    }

    fn transport(&self) -> Option<Transport<'_>> {
        match &self.location {
            Location::Local(_) => None,
            Location::Remote { url, login } => Some(Transport {
                url,
                login: login.as_ref(),
                credentials: &self.credentials,
                most_bytes: usize::MAX,
            }),
        }
    }
}

fn write_tree<'r>(
    repository: &'r Repository,
    files: impl Iterator<Item = (String, String)>,
) -> Result<git2::Tree<'r>> {
    let mut builder = TreeUpdateBuilder::new();
    for (path, content) in files {
        builder.upsert(path.as_str(), repository.blob(content.as_bytes())?, FileMode::Blob)?;
    }
    let empty = repository.find_tree(repository.treebuilder(None)?.write()?)?;
    Ok(repository.find_tree(builder.create_updated(repository, &empty)?)?)
}
