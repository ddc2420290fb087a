//! Headless Chromium, through its WebDriver.

use serde_json::{Value, json};

use super::{Background, Repo, eventually, free_address, request};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage";

pub struct Browser {
    session: String,
    _driver: Background,
}

impl Browser {
    pub fn start(repo: &Repo) -> Self {
        let address = free_address();
        let mut command = repo.command("chromedriver");
        let driver = Background::start(repo, command.arg(format!("--port={}", address.port())));
        eventually("the driver listens", || {
            request(&format!("http://{address}/status"), &[]).status == 200
        });
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let options = json!({"args": FLAGS.split_whitespace().chain(as_root).collect::<Value>()});
        let wanted = json!({"alwaysMatch": {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}});
        let mut browser = Self { session: format!("http://{address}/session"), _driver: driver };
        let session = browser.command("", &json!({"capabilities": wanted}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn command(&self, path: &str, body: &Value) -> Value {
        let reply = request(&format!("{}{path}", self.session), &["--json", &body.to_string()]);
        assert_eq!(reply.status, 200, "{path}: {}", reply.body);
        reply.json()["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.command("/url", &json!({"url": url}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command(
            "/execute/sync",
            &json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// What a reader sees of each element that the selector finds, with plain spaces.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let text = r"(it.innerText ?? it.textContent).replace(/\s+/g, ' ').trim()";
        let all = format!("[...document.querySelectorAll({})].map(it => {text})", json!(selector));
        serde_json::from_value(self.evaluate(&all)).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} has {text:?}"), || {
            self.texts(selector).iter().any(|it| it.contains(text))
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        // A part of the page may be replaced between finding an element and clicking it.
        eventually(&format!("{selector} is clicked"), || {
            let found =
                self.command("/element", &json!({"using": "css selector", "value": selector}));
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            request(&format!("{}/element/{id}/click", self.session), &["--json", "{}"]).status
                == 200
        });
    }

    pub fn emulate(&self, width: u32, scheme: &str) {
        let devtools = |name, params| {
            self.command("/goog/cdp/execute", &json!({"cmd": name, "params": params}))
        };
        devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}),
        );
        devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Script errors, failed requests and breaches of the content policy, since the last call.
    pub fn complaints(&self) -> Value {
        self.command("/se/log", &json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request(&self.session, &["--request", "DELETE"]);
    }
}
