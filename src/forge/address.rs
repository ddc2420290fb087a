//! Where a repository's API is.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use url::Url;

use crate::git::Location;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    Github,
    Gitlab,
    /// Also Forgejo
    #[value(alias = "forgejo")]
    Gitea,
}

#[derive(Clone, Debug)]
pub struct Address {
    pub(super) kind: Kind,
    api: Url,
    /// Such as `owner/name`, or `group/subgroup/name` on GitLab.
    project: String,
}

impl Kind {
    pub(super) fn pulls(self) -> &'static str {
        if self == Self::Gitlab { "merge_requests" } else { "pulls" }
    }
}

impl Address {
    /// What is not given is taken from the repository's URL.
    pub fn new(
        kind: Kind,
        repository: &Location,
        api: Option<Url>,
        project: Option<String>,
    ) -> Result<Self> {
        const UNKNOWN: &str =
            "the repository has no URL that tells; give --forge-api and --project";
        let page = web_page(repository);
        let parts = |url: &Url| -> Vec<String> {
            let path = url.path().trim_end_matches('/').trim_end_matches(".git");
            path.split('/').filter(|part| !part.is_empty()).map(str::to_owned).collect()
        };
        let path = page.as_ref().map(parts).unwrap_or_default();
        // A server may have a path of its own. On GitLab only that of its API tells it from a group.
        let prefix = match kind {
            Kind::Gitlab => {
                let own = api.as_ref().map(parts).unwrap_or_default();
                own.iter().rev().skip(2).rev().zip(&path).take_while(|(a, b)| a == b).count()
            }
            _ => path.len().saturating_sub(2),
        };
        let (prefix, name) = path.split_at(prefix);
        let api = api.or_else(|| usual_api(kind, page.clone()?, prefix)).context(UNKNOWN)?;
        let project = project.or(page.map(|_| name.join("/"))).context(UNKNOWN)?;
        let project = project.trim_matches('/').to_owned();
        ensure!(
            kind == Kind::Gitlab && !project.is_empty() || project.matches('/').count() == 1,
            "`{project}` is not the name of a repository; give --project OWNER/NAME"
        );
        Ok(Self { kind, api, project })
    }

    /// Whether a token for this repository was meant for this API's server.
    pub fn is_home_of(&self, repository: &Location) -> bool {
        web_page(repository).is_some_and(|page| {
            let usual = usual_api(self.kind, page, &[]);
            usual.is_some_and(|usual| usual.origin() == self.api.origin())
        })
    }

    pub(super) fn url(&self, path: &[&str]) -> Url {
        self.url_in(&self.project, path)
    }

    pub(super) fn url_in(&self, project: &str, path: &[&str]) -> Url {
        let project = match self.kind {
            Kind::Gitlab => vec!["projects", project],
            _ => ["repos"].into_iter().chain(project.split('/')).collect(),
        };
        self.top(&[&project[..], path].concat())
    }

    pub(super) fn top(&self, path: &[&str]) -> Url {
        let mut url = self.api.clone();
        url.path_segments_mut().into_iter().for_each(|mut own| _ = own.pop_if_empty().extend(path));
        url
    }

    /// GitHub's, which on an Enterprise Server lies beside `v3`.
    pub(super) fn graphql(&self) -> Url {
        let mut url = self.api.clone();
        let rest = self.api.path().trim_end_matches('/').trim_end_matches("/v3");
        url.set_path(&format!("{rest}/graphql"));
        url
    }
}

/// A server that is reached by SSH is taken to have its pages on the same host, over HTTPS.
fn web_page(repository: &Location) -> Option<Url> {
    let Location::Remote { url, .. } = repository else { return None };
    let url = match url.split_once(':') {
        Some((host, path)) if !url.contains("://") => format!("ssh://{host}/{path}"),
        _ => url.clone(),
    };
    let url = Url::parse(&url).ok()?;
    match url.scheme() {
        "http" | "https" => Some(url),
        _ => Url::parse(&format!("https://{}{}", url.host_str()?, url.path())).ok(),
    }
}

fn usual_api(kind: Kind, mut page: Url, prefix: &[String]) -> Option<Url> {
    let host = page.host_str()?.trim_start_matches("ssh.").trim_start_matches("www.");
    let version = match kind {
        Kind::Github if host == "github.com" || host.ends_with(".ghe.com") => {
            return Url::parse(&format!("https://api.{host}")).ok();
        }
        Kind::Github => "v3",
        Kind::Gitlab => "v4",
        Kind::Gitea => "v1",
    };
    page.set_path(&[prefix, &["api".to_owned(), version.to_owned()]].concat().join("/"));
    Some(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(kind: Kind, repository: &str, api: Option<&str>) -> Address {
        let api = api.map(|api| api.parse().unwrap());
        Address::new(kind, &Location::parse(repository).unwrap(), api, None).unwrap()
    }

    #[test]
    fn the_api_follows_from_the_repository() {
        let cases = [
            (Kind::Github, "git@github.com:o/r.git", "https://api.github.com/repos/o/r"),
            (Kind::Github, "ssh://git@ssh.github.com:443/o/r", "https://api.github.com/repos/o/r"),
            (Kind::Github, "https://x.ghe.com/o/r/", "https://api.x.ghe.com/repos/o/r"),
            (Kind::Github, "https://t@a.example/o/r", "https://a.example/api/v3/repos/o/r"),
            (
                Kind::Gitlab,
                "git@a.example:g/s/r.git",
                "https://a.example/api/v4/projects/g%2Fs%2Fr",
            ),
            (
                Kind::Gitea,
                "http://a.example:3000/git/o/r",
                "http://a.example:3000/git/api/v1/repos/o/r",
            ),
        ];
        for (kind, repository, expected) in cases {
            assert_eq!(address(kind, repository, None).url(&[]).as_str(), expected);
        }
        let below = address(
            Kind::Gitlab,
            "https://a.example/lab/g/r",
            Some("https://a.example/lab/api/v4/"),
        );
        assert_eq!(below.url(&[]).as_str(), "https://a.example/lab/api/v4/projects/g%2Fr");
    }

    #[test]
    fn the_token_of_a_repository_is_for_no_other_server() {
        let repository = "https://github.com/o/r";
        let is_home = |api| {
            address(Kind::Github, repository, api).is_home_of(&Location::parse(repository).unwrap())
        };
        assert!(is_home(None) && is_home(Some("https://api.github.com/")));
        assert!(!is_home(Some("https://a.example")) && !is_home(Some("http://api.github.com")));
    }
}
