//! No value of a Secret shows anywhere.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::{Run, Scenario, Verdict, Webhook, deployment};

fn secret(entries: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: login, namespace: $NS}}\nstringData: {{{entries}}}\n"
    )
}

/// Runs every command that prints anything, and looks through all of it and the status branch.
#[track_caller]
fn assert_no_leak(scenario: &Scenario) -> String {
    scenario.commit();
    let mut shown = String::new();
    for format in ["text", "json"] {
        shown += &scenario.stowage(&["check", "-o", format]).to_string();
        shown += &scenario.stowage(&["render", "-o", format]).to_string();
        for command in ["diff", "plan"] {
            shown += &Run::of(&mut scenario.named(&[command, "-o", format])).to_string();
        }
    }
    shown += &scenario.once_with(&["--log-level", "trace"]).to_string();
    shown += &Run::of(&mut scenario.named(&["status"])).to_string();
    shown += &scenario.git(&["log", "--patch", &scenario.status_branch()]);
    for form in ["canary", "Y2FuYXJ5", "63616e617279"] {
        assert!(!shown.contains(form), "{form} is in:\n{shown}");
    }
    shown
}

#[test]
fn p34_a_secret_that_is_refused_is_not_echoed() {
    let scenario = Scenario::new();
    scenario.write("secret.yaml", secret("a: canary, b: 1"));
    assert!(
        assert_no_leak(&scenario)
            .contains("secret.yaml:4:25: `stringData.b` must be text, but is a number")
    );

    Webhook::install(&scenario, |request| {
        let plain = BASE64_STANDARD
            .decode(request["object"]["data"]["a"].as_str().unwrap_or_default())
            .unwrap();
        let hex: String = plain.iter().map(|byte| format!("{byte:02x}")).collect();
        Verdict::Deny(format!("{} {hex} {}", String::from_utf8_lossy(&plain), request["object"]))
    });
    scenario.write("secret.yaml", secret("a: canary, b: '1'"));
    assert!(assert_no_leak(&scenario).contains("withheld"));

    for broken in [
        secret("a: canary").replace("stringData", "strings"),
        secret("a: canary!").replace("stringData", "data"),
        secret("a: canary: ["),
        secret("a:canary"),
        secret("a: b,canary"),
        secret("a: canary").replace("Secret", "secret"),
    ] {
        scenario.write("secret.yaml", broken);
        assert!(assert_no_leak(&scenario).contains("error: secret.yaml:"));
    }
}

#[test]
fn a_value_stays_hidden_as_it_changes_and_in_other_objects() {
    let scenario = Scenario::new();
    let write = |value: &str, more: &str| {
        scenario.write("secret.yaml", secret(&format!("a: {value}{more}")));
        scenario.write(
            "web.yaml",
            deployment(
                "web",
                "",
                &format!("image: a, env: [{{name: URL, value: 'db://me:{value}@db'}}]"),
            ),
        );
    };
    write("canary-1", ", b: gone");
    assert_no_leak(&scenario);
    write("canary-2", "");
    assert!(assert_no_leak(&scenario).contains("+  a: (hidden, changed)"));
    assert_eq!(
        scenario.get("secret/login")["data"],
        json!({"a": BASE64_STANDARD.encode("canary-2")})
    );

    scenario.write(
        "policies/echo.ncl",
        "{ deny = fun { object, .. } => [std.serialize 'Json object] }",
    );
    assert!(assert_no_leak(&scenario).contains("db://me:(hidden)@db"));
    scenario.remove("policies");
    scenario.remove("secret.yaml");
    scenario.write("web.yaml", deployment("web", "", "image: a"));
    assert!(assert_no_leak(&scenario).contains("(delete)"));
}
