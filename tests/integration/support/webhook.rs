use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Scenario, eventually};

pub enum Verdict {
    Allow,
    Deny(String),
    Patch(Value),
}

/// A real admission webhook on loopback, for one scenario's namespace.
pub struct Webhook;

impl Webhook {
    #[expect(deprecated, reason = "ring is the provider that the Kubernetes client links already")]
    /// `decide` gets the `request` of each AdmissionReview. Returns once the server calls it.
    pub fn install(
        scenario: &Scenario,
        decide: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) {
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(certified.signing_key.serialize_der().into());
        let tls = ServerConfig::builder_with_provider(
            tokio_rustls::rustls::crypto::ring::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certified.cert.der().clone()], key);
        let (tls, decide) = (Arc::new(tls.unwrap()), Arc::new(decide));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let stream =
                    StreamOwned::new(ServerConnection::new(Arc::clone(&tls)).unwrap(), connection);
                let decide = Arc::clone(&decide);
                std::thread::spawn(move || answer(stream, &*decide));
            }
        });
        let rule = json!({
            "operations": ["CREATE", "UPDATE", "DELETE"], "apiGroups": ["", "apps"], "apiVersions": ["v1"],
            "resources": ["configmaps", "deployments", "secrets"],
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "$NS"},
            "webhooks": [{
                "name": "test.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(certified.cert.pem())},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "$NS"}},
                "rules": [rule],
            }],
        });
        scenario.create(&configuration.to_string());
        eventually("the webhook is called", || {
            scenario
                .kubectl(&["create", "configmap", "probe", "--dry-run=server"])
                .stderr
                .contains("installed")
        });
    }
}

fn answer(
    stream: StreamOwned<ServerConnection, TcpStream>,
    decide: &impl Fn(&Value) -> Verdict,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let headers = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length =
        headers.filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok()).last();
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let request = &serde_json::from_slice::<Value>(&body)?["request"];
    let mut response = match if request["name"] == "probe" {
        Verdict::Deny("installed".into())
    } else {
        decide(request)
    } {
        Verdict::Allow => json!({"allowed": true}),
        Verdict::Deny(message) => json!({"allowed": false, "status": {"message": message}}),
        Verdict::Patch(patch) => {
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
        }
    };
    response["uid"] = request["uid"].clone();
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {}",
        review.len()
    );
    stream.get_mut().write_all(format!("{head}\r\n\r\n{review}").as_bytes())?;
    stream.get_mut().flush()
}
