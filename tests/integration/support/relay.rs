//! What stands between the reconciler and a real server, on loopback, to let things go wrong.

use std::io::{BufRead, BufReader, Read, Write, copy};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use serde_json::json;

use super::{Background, Scenario, free_address};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Passage {
    #[default]
    Open,
    Closed,
    /// Connections are taken, and never answered.
    Silent,
}

#[derive(Default)]
struct Traffic {
    passage: Passage,
    connections: Vec<TcpStream>,
    requests: Vec<String>,
}

/// Passes on bytes.
pub struct Gate {
    pub address: SocketAddr,
    traffic: Arc<Mutex<Traffic>>,
}

impl Gate {
    pub fn to(port: u16) -> Self {
        Self::serving(move |mut client, _| {
            let mut server = TcpStream::connect(("127.0.0.1", port))?;
            let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
            spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            copy(&mut server, &mut client).map(drop)
        })
    }

    fn serving(
        serve: impl Fn(TcpStream, &Mutex<Traffic>) -> std::io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gate = Self { address: listener.local_addr().unwrap(), traffic: Arc::default() };
        let (traffic, serve) = (Arc::clone(&gate.traffic), Arc::new(serve));
        spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = traffic.lock().unwrap();
                if state.passage == Passage::Closed {
                    continue;
                }
                state.connections.retain(|it| it.peer_addr().is_ok());
                state.connections.push(client.try_clone().unwrap());
                if state.passage == Passage::Open {
                    let (traffic, serve) = (Arc::clone(&traffic), Arc::clone(&serve));
                    spawn(move || {
                        (
                            serve(client.try_clone().unwrap(), &traffic),
                            client.shutdown(Shutdown::Both),
                        )
                    });
                }
            }
        });
        gate
    }

    /// Anything but opening it also cuts the connections that there are.
    pub fn set(&self, passage: Passage) {
        let mut traffic = self.traffic.lock().unwrap();
        traffic.passage = passage;
        if passage != Passage::Open {
            traffic.connections.drain(..).for_each(|it| _ = it.shutdown(Shutdown::Both));
        }
    }

    pub fn connections(&self) -> usize {
        self.traffic.lock().unwrap().connections.len()
    }
}

/// Shows each request for the scenario's API server to a test, which may answer it instead.
pub struct Relay {
    pub gate: Gate,
    pub kubeconfig: PathBuf,
    _plain: Background,
}

impl Relay {
    /// `decide` gets a line such as `GET /api/v1/pods?limit=500`, and a function that passes the request
    /// on and gives the whole answer. If it gives no answer, the request goes its way.
    pub fn start(
        scenario: &Scenario,
        decide: impl Fn(&str, &dyn Fn() -> Vec<u8>) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let plain = free_address();
        let mut proxy = scenario.cluster_command("kubectl");
        let proxy =
            Background::start(scenario, proxy.args(["proxy", &format!("--port={}", plain.port())]));
        proxy.wait_for("Starting to serve");
        let gate = Gate::serving(move |mut client, traffic| {
            let mut reader = BufReader::new(client.try_clone()?);
            let head: Vec<String> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let Some(line) = head.first().map(|it| it.trim_end_matches(" HTTP/1.1")) else {
                return Ok(());
            };
            let length =
                head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            reader.read_exact(&mut body)?;
            traffic.lock().unwrap().requests.push(line.to_owned());
            let send = || {
                let mut server = TcpStream::connect(plain)?;
                server.write_all(
                    &[head.join("\r\n").as_bytes(), b"\r\nconnection: close\r\n\r\n", &body]
                        .concat(),
                )?;
                std::io::Result::Ok(server)
            };
            let whole = || {
                let mut answer = Vec::new();
                let _ = send().and_then(|mut server| server.read_to_end(&mut answer));
                answer
            };
            if let Some(answer) = decide(line, &whole) {
                return client.write_all(&answer);
            }
            let mut server = send()?;
            let closing = server.try_clone()?;
            spawn(move || (reader.read(&mut [0]), closing.shutdown(Shutdown::Both)));
            copy(&mut server, &mut client).map(drop)
        });
        let config = json!({
            "current-context": "a",
            "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", gate.address)}}],
            "users": [{"name": "a", "user": {}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        });
        let kubeconfig = scenario.home().join(format!("relay-{}", gate.address.port()));
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { gate, kubeconfig, _plain: proxy }
    }

    pub fn answer(head: &str, body: &str) -> Vec<u8> {
        format!(
            "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .into_bytes()
    }

    pub fn flag(&self) -> String {
        format!("--kubeconfig={}", self.kubeconfig.display())
    }

    /// Those since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.gate.traffic.lock().unwrap().requests)
    }
}
