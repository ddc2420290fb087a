//! The forge's webhook.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;

use crate::support::{Background, Forge, Scenario, config_map, eventually, free_address, request};

const SECRET: &str = "webhook-secret";

fn signature(secret: &str, body: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body);
    format!("X-Hub-Signature-256: sha256={}", hex::encode(mac.finalize().into_bytes()))
}

#[test]
fn p36_a_bad_webhook_starts_nothing_and_a_good_one_only_prompts_a_fetch() {
    let (forge, scenario, listen) = (Forge::get(), Scenario::new(), free_address().to_string());
    let url = forge.with_login(&forge.host(&scenario), Forge::PASSWORD);
    let push = |name: &str| {
        scenario.write("a.yaml", config_map(name, "1"));
        scenario.commit();
        scenario.git(&["push", "--quiet", "origin", "main"]);
    };
    push("first");
    let mut command =
        scenario.named(&["run", "--repo", &url, "--interval", "1h", "--listen", &listen]);
    let reconciler = Background::start(
        &scenario,
        command.env("SSL_CERT_FILE", forge.certificate()).env("STOWAGE_WEBHOOK_SECRET", SECRET),
    );
    reconciler.wait_for("committed status");
    let send = |headers: &[&str], body: &str| {
        let flags: Vec<&str> =
            headers.iter().flat_map(|it| ["--header", it]).chain(["--data-binary", body]).collect();
        request(&format!("http://{listen}/v1/webhook"), &flags).status
    };

    push("second");
    // What it says of the commit and the repository is not believed.
    let good = json!({"ref": "refs/heads/other", "after": "f".repeat(40), "repository": {"clone_url": "x"}}).to_string();
    let event = "X-GitHub-Event: push";
    assert_eq!(send(&[event], &good), 401);
    assert_eq!(send(&[event, &signature("wrong", &good)], &good), 401);
    assert_eq!(send(&[event, &signature(SECRET, "{}")], &good), 401);
    assert_eq!(send(&[event, "X-Hub-Signature-256: sha256="], &good), 401);
    assert_eq!(send(&["X-Gitlab-Event: Push Hook", "X-Gitlab-Token: wrong"], &good), 401);
    assert_eq!(send(&[&signature(SECRET, &good)], &good), 400);
    for body in [
        "",
        "{",
        "null",
        "[]",
        "{}",
        r#"{"ref": 1, "repository": {}}"#,
        r#"{"ref": "a", "repository": null}"#,
        &"[".repeat(100_000),
    ] {
        assert_eq!(send(&[event, &signature(SECRET, body)], body), 400, "{body:.20}");
        assert_eq!(send(&["X-GitHub-Event: pull_request", &signature(SECRET, body)], body), 400);
    }
    scenario.write("../huge", " ".repeat(5 << 20));
    assert_eq!(
        send(
            &[event, &signature(SECRET, "")],
            &format!("@{}", scenario.home().join("huge").display())
        ),
        413
    );
    assert_eq!(send(&["X-GitHub-Event: ping", &signature(SECRET, "{}")], "{}"), 200);
    assert_eq!(reconciler.log().matches("fetched").count(), 1);

    let form =
        url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &good).finish();
    let valid = [
        ("second", [event.to_owned(), signature(SECRET, &good)], &good),
        ("third", [event.to_owned(), signature(SECRET, &form)], &form),
        (
            "fourth",
            ["X-Gitlab-Event: Push Hook".to_owned(), format!("X-Gitlab-Token: {SECRET}")],
            &good,
        ),
    ];
    for (name, headers, body) in valid {
        push(name);
        assert_eq!(send(&headers.each_ref().map(String::as_str), body), 202);
        eventually("the push is applied", || scenario.exists(&format!("configmap/{name}")));
    }
}
