//! A real OpenSSH server on loopback, with a user of its own.

use std::net::{SocketAddr, TcpStream};

use rustix::process::Signal;

use super::{Background, Repo, eventually, free_address};

pub struct Sshd {
    pub address: SocketAddr,
    pub host_key: String,
    /// The path of the private key that the user `device` logs in with.
    pub login_key: String,
    process: Background,
}

impl Sshd {
    pub fn start(repo: &Repo) -> Self {
        Self::with_key(repo, "host", repo.ssh_key("login").0, free_address())
    }

    /// The same device, with a new host key.
    pub fn rotate(&mut self, repo: &Repo) {
        self.process.stop(Signal::TERM);
        *self = Self::with_key(repo, "rotated", self.login_key.clone(), self.address);
    }

    fn with_key(repo: &Repo, name: &str, login_key: String, address: SocketAddr) -> Self {
        let (host_file, host_key) = repo.ssh_key(name);
        let home = repo.home().display();
        repo.write("../passwd", format!("device:*:1000:1000::{home}:/bin/sh\n"));
        repo.write("../sshd.conf", format!("ListenAddress {address}\nHostKey {host_file}\nAuthorizedKeysFile {login_key}.pub\nStrictModes no\nPidFile none\n"));
        // As any other user than root it needs no account or folder of the system's.
        let script = r#"mount --bind "$HOME/passwd" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$(command -v sshd)" -D -e -f "$HOME/sshd.conf""#;
        let process = Background::start(
            repo,
            repo.command("unshare").args(["--map-root-user", "--mount", "sh", "-c", script]),
        );
        eventually("sshd listens", || TcpStream::connect(address).is_ok());
        Self { address, host_key: host_key.trim().to_owned(), login_key, process }
    }

    pub fn logins(&self) -> usize {
        self.process.log().matches("Accepted publickey").count()
    }
}
