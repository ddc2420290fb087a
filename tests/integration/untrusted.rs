//! What a pull request cannot do to the preview that judges it.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::json;
use stowage::diagnostic::markdown::{cell, code, diff_block};

use crate::support::fleet::{node, one_core_each, repo};
use crate::support::metrics::{self, KEEP_UP};
use crate::support::{Exporter, Repo, Run, STOWAGE, config_map, project, seeded};

const FORMATS: [&str; 4] = ["text", "json", "markdown", "html"];

fn base() -> Repo {
    let repo = repo(
        &[("web/web.yaml", &one_core_each("web", 1).replace("image: a", "image: a:1"))],
        &[vec![node("a", 4, "1")]],
    );
    repo.write(
        "policies/pinned.ncl",
        std::fs::read_to_string(project("policies/pinned-images.ncl")).unwrap(),
    );
    repo
}

/// All that a renderer would take as anything but code.
fn outside_code(markdown: &str) -> String {
    let mut is_in_block = false;
    let events = Parser::new_ext(markdown, Options::all()).filter(|event| {
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_in_block = true,
            Event::End(TagEnd::CodeBlock) => is_in_block = false,
            _ => {}
        }
        !is_in_block && !matches!(event, Event::Code(_))
    });
    events.map(|event| format!("{event:?}")).collect()
}

#[test]
fn the_policies_of_the_base_judge_however_they_are_weakened() {
    let repo = base();
    let weakenings: [fn(&Repo); 4] = [
        |it| it.remove("policies"),
        |it| it.write("policies/pinned.ncl", "{ deny = fun _ => [] }"),
        |it| it.write(".stowageignore", "policies\n"),
        |it| it.write("policies/a.ncl", "{ deny | force = fun _ => [] }"),
    ];
    for weaken in weakenings {
        repo.propose(|it| {
            it.edit("web/web.yaml", "a:1", "a:latest");
            weaken(it);
        });
        repo.preview(&[])
            .exits(1)
            .says("1 application refused by a policy")
            .says("needs a version or a digest");
    }
    repo.propose(|it| it.remove("policies"));
    repo.preview(&[]).ok().says("policies/pinned.ncl is changed or removed");
    repo.write("big/big.yaml", one_core_each("big", 2));
    repo.propose(|it| it.remove("policies"));
    repo.preview(&[]).ok().says("new → 2");
    repo.propose(|it| it.write("policies/new.ncl", "{ deny = fun _ => [\"no\"] }"));
    repo.preview(&[]).exits(1).says("the rule is in policies/new.ncl");
}

#[test]
fn it_brings_no_nodes_or_metric_values_of_its_own() {
    let repo = metrics::measured(KEEP_UP, &[metrics::LOAD], &[]);
    repo.write("snapshot/metrics.yaml", "load: 250\n");
    repo.propose(|it| {
        it.write("snapshot/metrics.yaml", "load: 1\n");
        it.write("snapshot/local.json", json!({"items": [node("a", 9000, "0")]}).to_string());
        it.write("big/big.yaml", one_core_each("big", 100));
    });
    let plan = repo.preview(&["-o", "json"]).exits(1).json();
    assert_eq!(
        (&plan["preview"]["held"], &plan["placements"][0]["replicas"]),
        (&json!({"big": "unplaced"}), &json!(3))
    );
}

#[test]
fn it_reads_no_file_or_environment_and_asks_no_server() {
    let (repo, server) = (base(), Exporter::start(Some("load 1")));
    let outside = repo.home().join("outside.yaml");
    std::fs::write(&outside, config_map("canary", "canary")).unwrap();
    let path = outside.display().to_string();
    let sensor = format!(
        "{{name: load, sensor: {{type: prometheus, config: {{url: 'http://{}/m'}}}}}}",
        server.address
    );
    let attempts: [&dyn Fn(&Repo); 6] = [
        &|it| it.link("a.yaml", &outside),
        &|it| it.link("a.yaml", "../outside.yaml"),
        &|it| it.link("a.yaml", "/proc/self/environ"),
        &|it| {
            it.write(
                "policies/a.ncl",
                format!("{{ deny = fun _ => [import \"{path}\" as 'Text] }}"),
            )
        },
        &|it| metrics::write(it, &format!("include '{path}';"), &[], &[]),
        &|it| metrics::write(it, KEEP_UP, &[&sensor], &[]),
    ];
    for attempt in attempts {
        repo.propose(attempt);
        let run = Run::of(
            repo.command(STOWAGE)
                .args(["preview", "--head", "change"])
                .env("STOWAGE_GIT_TOKEN", "canary"),
        );
        assert!(!run.exits(1).says("Would be held").to_string().contains("canary"));
    }
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn endless_work_is_stopped_and_fails() {
    let repo = base();
    let spin = "let rec spin = fun n => spin (n + 1) in { deny = fun _ => spin 0 }";
    repo.propose(|it| {
        (0..100).for_each(|number| it.write(&format!("policies/{number}.ncl"), spin))
    });
    let stopped = || {
        repo.preview(&["--timeout", "1s"])
            .exits(1)
            .says("No preview: planning did not end within 1s")
    };
    stopped();

    // Twenty small trees that stand for 2^40 files, and a base that has moved, so that they are merged.
    let tree = |entries: String| {
        std::fs::write(repo.home().join("entries"), entries).unwrap();
        Run::of(repo.command("sh").args(["-c", "git mktree <../entries"]))
            .ok()
            .stdout
            .trim()
            .to_owned()
    };
    let leaf =
        tree(format!("100644 blob {}\ta.yaml\n", repo.git(&["rev-parse", "main:web/web.yaml"])));
    let top = (0..20).fold(leaf, |below, _| {
        tree((0..4).map(|name| format!("040000 tree {below}\t{name}\n")).collect())
    });
    repo.git(&[
        "branch",
        "--force",
        "change",
        &repo.git(&["commit-tree", "-p", "main", "-m", "Grow", &top]),
    ]);
    repo.commit();
    stopped();
}

#[test]
fn no_secret_value_appears_in_any_format() {
    let secret = |value: &str| {
        format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\nstringData: {{password: {value}, pin: '4711'}}\n"
        )
    };
    let repo = base();
    repo.write("db/secret.yaml", secret("canary-old"));
    let edits: [&dyn Fn(&Repo); 7] = [
        &|it| it.write("new.yaml", secret("canary-new").replace("v1", "kubernetes.io/v1")),
        &|it| {
            it.edit(
                "web/web.yaml",
                "spec: {containers",
                "spec: {nodeSelector: {a: canary-old}, containers",
            )
        },
        &|it| it.write("db/secret.yaml", secret("canary-new").replace("4711", "4712")),
        &|it| it.remove("db"),
        &|it| it.edit("db/secret.yaml", "'4711'", "4711"),
        &|it| it.edit("web/web.yaml", "image: a:1", "image: a:1, args: [--password=canary-old]"),
        &|it| {
            it.remove("db");
            it.write("copy.yaml", config_map("copy", "canary-old"));
            it.write("policies/tell.ncl", "{ deny = fun { object, .. } => if object.kind == \"ConfigMap\" then [object.data.value] else [] }");
        },
    ];
    let forbidden = [
        "canary",
        "'4711",
        "\"4711",
        " 4711\n",
        &BASE64_STANDARD.encode("canary"),
        &BASE64_STANDARD.encode("4711"),
    ];
    for edit in edits {
        repo.propose(edit);
        for format in FORMATS {
            let printed = repo.preview(&["-o", format]).to_string();
            assert!(
                printed.contains("Secret")
                    || printed.contains("(hidden)")
                    || printed.contains("secret.yaml"),
                "{printed}"
            );
            assert_eq!(forbidden.iter().find(|it| printed.contains(**it)), None, "{printed}");
        }
    }
}

#[test]
fn its_text_stays_text() {
    let nasty = "@zzz <script>zzz</script> [zzz](zzz) `zzz|zzz ```zzz\u{1b}[2J\u{202e}";
    let repo = base();
    repo.propose(|it| {
        it.write(&format!("{}/a.yaml", nasty.replace('/', "")), one_core_each("a", 1).replace("image: a", "image: a:1"));
        let value = format!("{nasty}\n```\n</details>\n/zzz\r/zzz");
        it.write("b/b.json", json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}, "data": {"a": value}}).to_string());
        it.write("c/c.json", json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "c"}, "spec": {value: 1}}).to_string());
    });
    let [text, markdown, html] = ["text", "markdown", "html"]
        .map(|format| repo.preview(&["-o", format]).says("@zzz").stdout);
    assert!(!outside_code(&markdown).contains("zzz"), "{markdown}");
    assert!(!markdown.contains("\n/") && !html.contains("<script"));
    assert!(![text, markdown, html].concat().contains(['\u{1b}', '\u{202e}', '\r']));
}

proptest! {
    #![proptest_config(seeded(2_000))]

    #[test]
    fn no_text_leaves_its_code(parts in prop::collection::vec(r"`|```| |\n|\r|\||\\|<b>|@|~~~|\$|/|\t|zzz", 0..12)) {
        let text = parts.concat() + "zzz" + &parts.iter().rev().cloned().collect::<String>();
        let markdown = format!("- {}\n\n| a |\n|---|\n| {} |\n\n{}\nend", code(&text), cell(&text), diff_block(&text));
        let outside = outside_code(&markdown);
        prop_assert!(!outside.contains("zzz") && outside.contains("\"end\""), "{markdown}");
    }
}
