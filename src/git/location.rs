//! Where a repository is. A password in its URL is taken out at once, so that it is never shown.

use std::fmt;
use std::path::PathBuf;

use url::Url;

#[derive(Clone)]
pub enum Location {
    Local(PathBuf),
    Remote { url: String, login: Option<Login> },
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Location {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if !text.contains("://") {
            // Git's own rule for `host:path`: a colon before any slash.
            let is_ssh = text.split_once(':').is_some_and(|(host, _)| !host.contains('/'));
            return Ok(if is_ssh {
                Self::Remote { url: text.to_owned(), login: None }
            } else {
                Self::Local(text.into())
            });
        }
        let mut url = Url::parse(text).map_err(|_| "the repository's URL is malformed")?;
        let decode = |text: &str| {
            percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
        };
        let login = match url.scheme() {
            "file" => {
                return url
                    .to_file_path()
                    .map(Self::Local)
                    .map_err(|()| "a file URL needs an absolute path");
            }
            "http" | "https" => {
                let login = Login {
                    user: decode(url.username()),
                    password: decode(url.password().unwrap_or_default()),
                };
                // A token is often given as the user, so that goes too.
                url.set_username("").map_err(|()| "the repository's URL has no host")?;
                (!login.user.is_empty() || !login.password.is_empty()).then_some(login)
            }
            "ssh" | "git" => None,
            _ => return Err("the repository must be a path, or an https:// or ssh:// URL"),
        };
        url.set_password(None).map_err(|()| "the repository's URL has no host")?;
        Ok(Self::Remote { url: url.into(), login })
    }

    /// The same for the usual spellings of one address.
    pub fn identity(&self) -> String {
        self.to_string()
            .trim_end_matches('/')
            .trim_end_matches(".git")
            .trim_end_matches('/')
            .to_owned()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote { url, .. } => url.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_the_url() {
        let location = Location::parse("https://bot:s%40cret@git.example.com/shop.git/").unwrap();
        assert_eq!(location.identity(), "https://git.example.com/shop");
        assert!(
            matches!(location, Location::Remote { login: Some(login), .. } if login.password == "s@cret")
        );
    }

    #[test]
    fn paths_are_told_from_ssh_addresses() {
        let is_local = |text| matches!(Location::parse(text), Ok(Location::Local(_)));
        assert!(["shop", "./a:b", "/srv/shop.git", "file:///srv/shop"].into_iter().all(is_local));
        assert!(
            !["git@git.example.com:shop.git", "ssh://git@git.example.com/shop"]
                .into_iter()
                .any(is_local)
        );
    }
}
