//! What an operator hears: probes, metrics, alerts, Events and notifications.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::{
    Background, Run, Scenario, config_map, eventually, free_address, isolated, project, request,
};

/// A chat's webhook that is busy at first. Gives its URL, and the texts that it has taken.
fn chat() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, texts) = (
        format!("http://{}/canary", listener.local_addr().unwrap()),
        Arc::<Mutex<Vec<_>>>::default(),
    );
    let taken = Arc::clone(&texts);
    std::thread::spawn(move || {
        for (index, stream) in listener.incoming().flatten().enumerate() {
            let mut stream = BufReader::new(stream);
            let head = (&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
            let length =
                head.filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok()).last();
            let body: Value = serde_json::from_reader((&mut stream).take(length.unwrap())).unwrap();
            taken
                .lock()
                .unwrap()
                .extend((index > 0).then(|| body["text"].as_str().unwrap().to_owned()));
            let status = if index > 0 { "200 OK" } else { "429 Too Many Requests" };
            write!(stream.get_mut(), "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n").unwrap();
        }
    });
    (url, texts)
}

#[test]
fn a_fault_and_its_end_reach_events_metrics_and_the_chat() {
    let (scenario, address, (url, texts)) = (Scenario::new(), free_address().to_string(), chat());
    let file = "<!channel> \"@all\"/a.yaml";
    scenario.write(file, config_map("a", "1"));
    scenario.commit();
    let mut command = scenario.named(&["run", "--repo=.", "--listen", &address]);
    let reconciler = Background::start(&scenario, command.env("STOWAGE_NOTIFY_URL", url));
    let heard = |text: &str| eventually(text, || texts.lock().unwrap().concat().contains(text));
    let get = |path: &str| request(&format!("http://{address}{path}"), &[]);
    heard("created 1 object");
    assert_eq!([get("/healthz").status, get("/readyz").status], [200, 200]);

    scenario.edit(file, "data:", "dat:");
    scenario.commit();
    heard("is invalid");
    let metrics = get("/metrics").body;
    assert!(
        metrics.contains(
            r#"stowage_application_state{application="<!channel> \"@all\"",state="invalid"} 1"#
        ),
        "{metrics}"
    );
    let rules = std::fs::read_to_string(project("contrib/alerts/rules.yml")).unwrap();
    let named = rules
        .split(|it: char| !it.is_ascii_lowercase() && it != '_')
        .filter(|it| it.starts_with("stowage_"));
    for name in named.filter(|it| *it != "stowage_slo_violated") {
        assert!(metrics.contains(&format!("\n{name}")), "the rules use {name}");
    }
    scenario.edit(file, "dat:", "data:");
    scenario.commit();
    heard("no longer held");
    let all = texts.lock().unwrap().concat();
    assert!(
        all.matches("is invalid").count() == 1
            && !all.contains("<!channel>")
            && !all.contains("@all"),
        "{all}"
    );
    assert!(!reconciler.log().contains("canary"));
    let about = format!("--field-selector=involvedObject.name=inventory-{}", scenario.namespace);
    let events = scenario.kubectl(&["-n", "stowage-system", "get", "events", &about]).ok();
    events.says("Applied").says("Held").says("Recovered");
}

#[test]
fn prometheus_takes_the_alert_rules_and_they_fire() {
    Run::of(isolated("promtool", &project("contrib/alerts")).args(["test", "rules", "test.yml"]))
        .ok();
}
