use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Child;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Repo, Run, eventually, isolated, shared_server};

const USER: &str = "deployer";

/// A real Gitea on loopback, which serves HTTPS and SSH.
pub struct Forge {
    home: PathBuf,
    https_port: u16,
    pub ssh_port: u16,
    _server: Child,
}

impl Forge {
    pub const PASSWORD: &str = "canary-password";

    pub fn get() -> &'static Self {
        static FORGE: LazyLock<Forge> = LazyLock::new(Forge::start);
        &FORGE
    }

    fn start() -> Self {
        let home = TempDir::new().unwrap().keep();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [https_port, ssh_port] =
            listeners.map(|listener| listener.local_addr().unwrap().port());
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(home.join("cert.pem"), certified.cert.pem()).unwrap();
        fs::write(home.join("key.pem"), certified.signing_key.serialize_pem()).unwrap();
        let dir = home.display();
        let settings = format!(
            "WORK_PATH = {dir}\nI_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
             [server]\nPROTOCOL = https\nDOMAIN = 127.0.0.1\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {https_port}\n\
             CERT_FILE = {dir}/cert.pem\nKEY_FILE = {dir}/key.pem\nOFFLINE_MODE = true\n\
             START_SSH_SERVER = true\nBUILTIN_SSH_SERVER_USER = git\nSSH_LISTEN_HOST = 127.0.0.1\nSSH_PORT = {ssh_port}\n\
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n"
        );
        fs::write(home.join("app.ini"), settings).unwrap();
        let config = format!("--config={dir}/app.ini");
        let gitea = |arguments: &[&str]| {
            Run::of(isolated("gitea", &home).arg(&config).args(arguments)).ok()
        };
        gitea(&["migrate"]);
        gitea(&[
            "admin",
            "user",
            "create",
            "--username",
            USER,
            "--password",
            Self::PASSWORD,
            "--email",
            "deployer@example.com",
        ]);
        let server = shared_server(&home, "gitea", &[&config, "web"]);
        eventually("Gitea listens", || {
            [https_port, ssh_port]
                .iter()
                .all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok())
        });
        Self { home, https_port, ssh_port, _server: server }
    }

    pub fn certificate(&self) -> PathBuf {
        self.home.join("cert.pem")
    }

    /// Makes a private repository, sets it as the origin of `repo`, and returns its HTTPS URL.
    pub fn host(&self, repo: &Repo) -> String {
        self.post("user/repos", &json!({"name": repo.namespace, "private": true}));
        let url = format!("https://127.0.0.1:{}/{USER}/{}.git", self.https_port, repo.namespace);
        repo.git(&["remote", "add", "origin", &self.with_login(&url, Self::PASSWORD)]);
        repo.git(&["config", "http.sslCAInfo", &self.certificate().display().to_string()]);
        url
    }

    pub fn with_login(&self, url: &str, password: &str) -> String {
        url.replace("https://", &format!("https://{USER}:{password}@"))
    }

    /// Gives a key access to the repository, and returns its SSH URL.
    pub fn add_deploy_key(&self, repo: &Repo, public_key: &str, read_only: bool) -> String {
        let name = &repo.namespace;
        self.post(
            &format!("repos/{USER}/{name}/keys"),
            &json!({"title": "key", "key": public_key, "read_only": read_only}),
        );
        format!("ssh://git@127.0.0.1:{}/{USER}/{name}.git", self.ssh_port)
    }

    fn post(&self, path: &str, body: &Value) {
        let url = format!("https://127.0.0.1:{}/api/v1/{path}", self.https_port);
        let login = format!("{USER}:{}", Self::PASSWORD);
        let mut curl = isolated("curl", &self.home);
        Run::of(curl.args([
            "--fail-with-body",
            "--cacert",
            "cert.pem",
            "--user",
            &login,
            "--json",
            &body.to_string(),
            &url,
        ]))
        .ok();
    }
}
