//! Real Prometheus and Netdata on loopback, and an application's endpoint for them to read.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use super::{Background, Repo, Run, announce, eventually};

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Answers each request with the text that was last set. With none, it never answers.
pub struct Exporter {
    pub address: SocketAddr,
    answer: Arc<Mutex<Option<String>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Exporter {
    pub fn start(text: Option<&str>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (answer, requests) = Default::default();
        let exporter = Self { address: listener.local_addr().unwrap(), answer, requests };
        text.into_iter().for_each(|text| exporter.set(text));
        let (answer, requests) = (Arc::clone(&exporter.answer), Arc::clone(&exporter.requests));
        std::thread::spawn(move || {
            let mut unanswered: Vec<TcpStream> = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let head = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = head.take_while(|line| !line.is_empty()).collect();
                requests.lock().unwrap().push(head.join("\n"));
                match &*answer.lock().unwrap() {
                    Some(answer) => _ = stream.write_all(answer.as_bytes()),
                    None => unanswered.push(stream),
                }
            }
        });
        exporter
    }

    pub fn set(&self, text: &str) {
        self.answer("200 OK\r\nContent-Type: text/plain; version=0.0.4", &format!("{text}\n"));
    }

    pub fn answer(&self, head: &str, body: &str) {
        let whole = format!(
            "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        *self.answer.lock().unwrap() = Some(whole);
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

pub struct Prometheus {
    pub url: String,
    _server: Background,
}

impl Prometheus {
    /// Returns once it has scraped the target.
    pub fn start(repo: &Repo, target: SocketAddr, address: SocketAddr) -> Self {
        let settings = format!(
            "global: {{scrape_interval: 250ms}}\nscrape_configs: [{{job_name: app, static_configs: [{{targets: ['{target}']}}]}}]"
        );
        fs::write(repo.home().join("prometheus.yml"), settings).unwrap();
        let mut command = repo.command("prometheus");
        command.current_dir(repo.home()).arg(format!("--web.listen-address={address}"));
        let server = Self {
            url: format!("http://{address}"),
            _server: Background::start(repo, &mut command),
        };
        eventually("Prometheus has scraped", || {
            server.ask(repo, "time() - timestamp(up) < 1").contains("\"value\"")
        });
        server
    }

    pub fn ask(&self, repo: &Repo, query: &str) -> String {
        let url = format!("{}/api/v1/query", self.url);
        Run::of(repo.command("curl").args([
            "-s",
            "--data-urlencode",
            &format!("query={query}"),
            &url,
        ]))
        .stdout
    }
}

/// An id, a context, and dimensions with their values.
type Chart<'a> = (&'a str, &'a str, &'a [(&'a str, i32)]);

pub struct Netdata {
    pub url: String,
    _server: Background,
}

impl Netdata {
    /// With a plugin that has these charts.
    pub fn start(repo: &Repo, charts: &[Chart]) -> Option<Self> {
        if repo.command("netdata").arg("-v").output().is_err() {
            announce("skipped: the test of Netdata needs netdata");
            return None;
        }
        let (dir, address) = (repo.home().join("netdata"), free_address());
        fs::create_dir(&dir).unwrap();
        let (mut definitions, mut values) = (String::new(), String::new());
        for (id, context, dimensions) in charts {
            definitions += &format!("CHART {id} '' title units family {context}\n");
            values += &format!("BEGIN {id}\n");
            for (name, value) in *dimensions {
                definitions += &format!("DIMENSION {name} '' absolute 1 1\n");
                values += &format!("SET {name} = {value}\n");
            }
            values += "END\n";
        }
        let plugin =
            format!("#!/bin/sh\necho \"{definitions}\"\nwhile echo '{values}'; do sleep 1; done\n");
        fs::write(dir.join("test.plugin"), plugin).unwrap();
        fs::set_permissions(dir.join("test.plugin"), fs::Permissions::from_mode(0o755)).unwrap();
        fs::write(dir.join(".opt-out-from-anonymous-statistics"), "").unwrap();
        let folders = ["config", "stock config", "cache", "lib", "log", "web", "home", "plugins"];
        let folders = folders.map(|folder| format!("{folder} = {}\n", dir.display())).concat();
        let user = Run::of(repo.command("id").arg("-un")).stdout;
        let settings = format!(
            "[global]\nrun as user = {user}memory mode = ram\n[directories]\n{folders}[web]\nbind to = {address}\n\
             [plugins]\nstatsd = no\n[statsd]\nenabled = no\n[health]\nenabled = no\n[ml]\nenabled = no\n"
        );
        fs::write(dir.join("netdata.conf"), settings).unwrap();
        let server = Background::start(
            repo,
            repo.command("netdata").args(["-D", "-c"]).arg(dir.join("netdata.conf")),
        );
        Some(Self { url: format!("http://{address}"), _server: server })
    }
}
