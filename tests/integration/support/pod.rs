//! A kubelet's part for one pod of an installed reconciler: its files, variables and arguments.

use std::fs;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Background, STOWAGE, Scenario, eventually, free_address, isolated, request};

pub struct Pod {
    pub name: String,
    pub process: Background,
    address: SocketAddr,
}

impl Pod {
    /// Runs the `index`th pod in the namespace `home`, with a `/run` of its own and no kubeconfig. It
    /// differs from a real one in listening on loopback, where the API server can reach it.
    pub fn start(scenario: &Scenario, home: &str, index: usize) -> Self {
        let kubectl =
            |arguments: &[&str]| scenario.kubectl(&[&["-n", home], arguments].concat()).ok();
        let selector = format!("app.kubernetes.io/instance={}", scenario.namespace);
        let mut pod = Value::Null;
        eventually("the pod is made", || {
            pod = kubectl(&["get", "pods", "-l", &selector, "-o", "json"]).json()["items"][index]
                .clone();
            !pod.is_null()
        });
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let all = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let (name, container) = (text(&pod["metadata"]["name"]), &pod["spec"]["containers"][0]);
        let root = scenario.home().join(&name);
        let write = |path: &str, content: &[u8]| {
            let path = root.join(path.trim_start_matches("/var").trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        };
        for mount in all(&container["volumeMounts"]) {
            let volume = all(&pod["spec"]["volumes"])
                .into_iter()
                .find(|it| it["name"] == mount["name"])
                .unwrap();
            for source in all(&volume["projected"]["sources"]) {
                let (kind, source) = source.as_object().unwrap().iter().next().unwrap();
                let place =
                    |item: &Value| format!("{}/{}", text(&mount["mountPath"]), text(&item["path"]));
                if kind == "serviceAccountToken" {
                    let token =
                        kubectl(&["create", "token", &text(&pod["spec"]["serviceAccountName"])]);
                    write(&place(source), token.stdout.trim().as_bytes());
                }
                for item in all(&source["items"]) {
                    let entry = || {
                        text(
                            &kubectl(&["get", kind, &text(&source["name"]), "-o", "json"]).json()["data"]
                                [text(&item["key"])],
                        )
                    };
                    let content = match kind.as_str() {
                        "downwardAPI" => home.into(),
                        "secret" => BASE64_STANDARD.decode(entry()).unwrap(),
                        _ => entry().into_bytes(),
                    };
                    write(&place(&item), &content);
                }
            }
        }

        let mut command = isolated("unshare", &root);
        let script = r#"mount --bind run /run && exec "$@""#;
        command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh", STOWAGE]);
        let (address, webhook) = (free_address(), free_address());
        command.args(all(&container["args"]).iter().map(text).map(|argument| {
            match argument.split('=').next().unwrap() {
                "--listen" => format!("--listen={address}"),
                "--steer-listen" => format!("--steer-listen={webhook}"),
                "--steer-url" => format!("--steer-url=https://{webhook}"),
                _ => argument.replace("$$", "$"),
            }
        }));
        for variable in all(&container["env"]) {
            command.env(text(&variable["name"]), variable["value"].as_str().unwrap_or(&name));
        }
        let server =
            kubectl(&["config", "view", "-o", "jsonpath={.clusters[0].cluster.server}"]).stdout;
        command
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", server.rsplit(':').next().unwrap());
        let pod = Self { name, process: Background::start(scenario, &mut command), address };
        for probe in ["livenessProbe", "readinessProbe"] {
            eventually(probe, || {
                request(&pod.url(&text(&container[probe]["httpGet"]["path"])), &[]).status == 200
            });
        }
        pod
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }
}
