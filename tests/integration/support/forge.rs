use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Child;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Reply, Repo, Run, eventually, isolated, request, shared_server};

pub const USER: &str = "deployer";

/// A real Gitea on loopback, which serves HTTPS and SSH.
pub struct Forge {
    home: PathBuf,
    pub https_port: u16,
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
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[webhook]\nALLOWED_HOST_LIST = loopback\n[cron.update_checker]\nENABLED = false\n"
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
            "--admin",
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

    pub fn host_keys(&self) -> String {
        let port = self.ssh_port.to_string();
        Run::of(isolated("ssh-keyscan", &self.home).args(["-p", &port, "127.0.0.1"])).ok().stdout
    }

    /// Of the repository, such as `pulls/1`.
    #[track_caller]
    pub fn api(&self, repo: &Repo, method: &str, path: &str, body: &Value) -> Value {
        self.api_as(USER, method, &format!("repos/{USER}/{}/{path}", repo.namespace), body)
    }

    #[track_caller]
    pub fn api_as(&self, user: &str, method: &str, path: &str, body: &Value) -> Value {
        let reply = self.try_as(user, method, path, body);
        let log = || fs::read_to_string(self.home.join("err")).unwrap();
        assert!(
            (200..300).contains(&reply.status),
            "{path}: {} {}\n{}",
            reply.status,
            reply.body,
            log()
        );
        serde_json::from_str(&reply.body).unwrap_or(Value::String(reply.body))
    }

    pub fn try_as(&self, user: &str, method: &str, path: &str, body: &Value) -> Reply {
        let url = format!("https://127.0.0.1:{}/api/v1/{path}", self.https_port);
        let (login, certificate) = (format!("{user}:{}", Self::PASSWORD), self.certificate());
        let flags =
            ["--cacert", certificate.to_str().unwrap(), "--user", &login, "--request", method];
        request(&url, &[&flags[..], &["--json", &body.to_string()]].concat())
    }

    /// Makes the repository public, and gives one of its pages as a visitor gets it.
    pub fn page(&self, repo: &Repo, path: &str) -> String {
        let name = format!("{USER}/{}", repo.namespace);
        self.api_as(USER, "PATCH", &format!("repos/{name}"), &json!({"private": false}));
        let url = format!("https://127.0.0.1:{}/{name}/{path}", self.https_port);
        request(&url, &["--cacert", self.certificate().to_str().unwrap()]).body
    }

    /// Makes an account that may write to the repository. Gives its name and a token of its own.
    pub fn add_user(&self, repo: &Repo, role: &str) -> (String, String) {
        let name = format!("{role}-{}", repo.namespace);
        let account = json!({"username": name, "email": format!("{name}@example.com"), "password": Self::PASSWORD, "must_change_password": false});
        self.post("admin/users", &account);
        self.api(repo, "PUT", &format!("collaborators/{name}"), &json!({"permission": "write"}));
        let wanted =
            json!({"name": "token", "scopes": ["write:repository", "write:issue", "read:user"]});
        let token = self.api_as(&name, "POST", &format!("users/{name}/tokens"), &wanted);
        (name, token["sha1"].as_str().unwrap().to_owned())
    }

    fn post(&self, path: &str, body: &Value) {
        self.api_as(USER, "POST", path, body);
    }
}
