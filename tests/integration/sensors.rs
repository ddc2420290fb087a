//! Each kind of sensor against its real server.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::support::fleet::node;
use crate::support::metrics::{self, API, KEEP_UP, LOAD, measured, shop};
use crate::support::{
    Exporter, Netdata, Prometheus, Run, Scenario, app, eventually, fleet, free_address,
};

/// Two replicas, and a model that reads each of these metrics.
fn reading(names: &[&str]) -> String {
    let params: String = names
        .iter()
        .map(|name| format!("param {name}; c_{name}: api.replicas >= 0 * {name};\n"))
        .collect();
    format!("var api.replicas integer >= 2, <= 2;\n{params}")
}

fn params(scenario: &Scenario, flags: &[&str]) -> Value {
    shop(Run::of(scenario.named(&["plan", "--live", "-o", "json"]).args(flags)))["params"].take()
}

fn pod_names(scenario: &Scenario) -> Vec<String> {
    scenario.pods().iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn own_metrics(scenario: &Scenario, address: SocketAddr) -> String {
    Run::of(scenario.command("curl").args(["-s", &format!("http://{address}/metrics")])).stdout
}

#[test]
fn prometheus_answers_for_names_and_queries() {
    let scenario = Scenario::new();
    let metrics = [
        "{name: raw, sensor: prometheus lag}",
        "{name: total, formula: add(raw)}",
        "{name: each, formula: max(raw), level: host}",
        "{name: hosts, formula: count(each)}",
        r#"{name: queried, sensor: 'prometheus sum(lag{namespace="$namespace", pod=~"$pods"}) * 2'}"#,
        "{name: scalar, sensor: {type: prometheus, config: {query: 6 * 7}}}",
        "{name: exported, sensor: prometheus queue}",
    ];
    metrics::write(
        &scenario,
        &reading(&["total", "hosts", "queried", "scalar", "exported"]),
        &metrics,
        &[],
    );
    scenario.settle();
    let ([a, b], namespace) =
        (<[String; 2]>::try_from(pod_names(&scenario)).unwrap(), &scenario.namespace);
    let exporter = Exporter::start(Some(&format!(
        "lag{{namespace=\"{namespace}\",pod=\"{a}\"}} 1\nlag{{namespace=\"{namespace}\",pod=\"{b}\"}} 2\n\
         lag{{namespace=\"{namespace}\",pod=\"other\"}} 50\nqueue{{pod=\"exporter\"}} 7\nqueue{{namespace=\"other\"}} 90"
    )));
    let prometheus = Prometheus::start(&scenario, exporter.address, free_address());
    let hosts = scenario.occupancy().as_object().unwrap().len();
    let flags = ["--prometheus", &prometheus.url];
    assert_eq!(
        params(&scenario, &flags),
        json!({"total": 3, "hosts": hosts, "queried": 6, "scalar": 42, "exported": 7})
    );

    for (sensor, why) in [
        ("absent", "the query returned no series"),
        ("lag + 0", "`load` has several series"),
        ("0 / 0", "a value is not a number"),
        ("lag[1m]", "the query gives no single values"),
        ("sum(", "Prometheus refuses the query: "),
    ] {
        let repo =
            measured(KEEP_UP, &[&format!("{{name: load, sensor: 'prometheus {sensor}'}}")], &[]);
        repo.stowage(&["plan", flags[0], flags[1]])
            .ok()
            .says(&format!("no value for `load`: {why}"));
    }
}

#[test]
fn a_servers_credentials_are_sent_and_never_shown_and_a_redirect_is_not_followed() {
    let (repo, server, elsewhere) =
        (measured(KEEP_UP, &[LOAD], &[]), Exporter::start(None), Exporter::start(Some("")));
    server
        .answer(&format!("307 Temporary Redirect\r\nLocation: http://{}/", elsewhere.address), "");
    std::fs::write(repo.home().join("token"), "canary\n").unwrap();
    for flags in [
        &["--prometheus", &format!("http://user:canary@{}/sub/", server.address)][..],
        &[
            "--prometheus",
            &format!("http://{}", server.address),
            "--prometheus-token-file",
            "../token",
        ],
        &["--prometheus", &format!("http://user:canary@{}", free_address())],
    ] {
        let run = repo
            .stowage(&[&["plan", "--log-level", "debug"], flags].concat())
            .ok()
            .says("no value for `load`: Prometheus ");
        assert!(!run.to_string().contains("canary"), "{run}");
    }
    let requests = server.requests();
    assert!(
        requests[0].starts_with("POST /sub/api/v1/query")
            && requests[0].contains("Basic dXNlcjpjYW5hcnk="),
        "{requests:?}"
    );
    assert!(requests[1].contains("Bearer canary") && elsewhere.requests().is_empty());
}

#[test]
fn only_the_applications_own_pods_are_scraped() {
    let (scenario, endpoint) = (
        Scenario::new(),
        Exporter::start(Some("jobs_done 9\njobs{queue=\"a,}\"} 3\njobs{queue=\"b\"} 4")),
    );
    let sensor = |more: &str| {
        format!(
            "{{type: prometheus, config: {{metric: jobs, port: {}, path: '/m?a=1', {more}}}}}",
            endpoint.address.port()
        )
    };
    let metrics = [
        &*format!("{{name: raw, sensor: {}}}", sensor("")),
        &format!("{{name: some, sensor: {}}}", sensor("allowed-tags: queue=b")),
        &format!(
            "{{name: rate, sensor: {}, output: all 1 s}}",
            sensor("rate: true, allowed-tags: queue=b")
        ),
        "{name: total, formula: add(raw)}",
        "{name: part, formula: add(some)}",
        "{name: speed, formula: max(rate)}",
    ];
    metrics::write(&scenario, &reading(&["total", "part"]), &metrics, &[]);
    scenario.settle();
    scenario.create("{apiVersion: v1, kind: Pod, metadata: {name: stranger, namespace: $NS, labels: {app.oam.dev/component: api}}, spec: {containers: [{name: a, image: a}]}}");
    let give_addresses = || {
        for pod in pod_names(&scenario) {
            let status = r#"{"status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}}"#;
            scenario
                .kubectl(&["patch", "pod", &pod, "--subresource=status", "--patch", status])
                .ok();
        }
    };
    eventually("the stranger runs", || {
        scenario.get("pod/stranger")["status"]["phase"] == "Running"
    });
    give_addresses();
    assert_eq!(params(&scenario, &[]), json!({"total": 14, "part": 8}));
    assert!(endpoint.requests().iter().all(|request| request.starts_with("GET /m?a=1 ")));

    let address = free_address();
    let reconciler = scenario.start(&["--listen", &address.to_string()]);
    eventually("a counter that stands still has no rate", || {
        own_metrics(&scenario, address)
            .contains("stowage_metric_value{application=\"shop\",metric=\"speed\"} 0.0")
    });
    drop(reconciler);

    let on_host = "{name: api, type: k8s-objects, properties: {objects: [{apiVersion: apps/v1, kind: Deployment, metadata: {name: host}, \
        spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {hostNetwork: true, containers: [{name: a, image: a}]}}}}]}}";
    scenario.write("app.yaml", app("shop", &[on_host]));
    scenario.settle();
    give_addresses();
    let asked = endpoint.requests().len();
    Run::of(&mut scenario.named(&["plan", "--live"]))
        .ok()
        .says("a pod on the host's network has its node's address, and is not asked");
    assert_eq!(endpoint.requests().len(), asked);
}

#[test]
fn netdata_gives_charts_dimensions_and_the_containers_of_own_pods() {
    let scenario = Scenario::new();
    let metrics = [
        "{name: both, sensor: {type: netdata, config: {scope_contexts: test.net, after: -60}}}",
        "{name: sent, sensor: {affinity: netdata__test__eth0__sent}}",
        "{name: busy, sensor: netdata netdata__test__cpu__total}",
        "{name: cgroups, sensor: {type: netdata k8s.cgroup.cpu, config: {dimensions: user}}}",
        "{name: own, formula: add(cgroups)}",
    ];
    metrics::write(&scenario, &reading(&["both", "sent", "busy", "own"]), &metrics, &[]);
    scenario.settle();
    let [own, other] = [&*pod_names(&scenario)[0], "other"]
        .map(|pod| format!("cgroup_k8s_cntr_{}_{pod}_api.cpu", scenario.namespace));
    let charts = [
        ("test.eth0", "test.net", &[("received", 5), ("sent", -3)][..]),
        ("test.cpu", "test.cpu", &[("user", 20), ("system", 10), ("idle", 70)]),
        (&own, "k8s.cgroup.cpu", &[("user", 11), ("system", 1)]),
        (&other, "k8s.cgroup.cpu", &[("user", 500)]),
    ];
    let Some(netdata) = Netdata::start(&scenario, &charts) else { return };
    eventually("Netdata has the values", || {
        params(&scenario, &["--netdata", &netdata.url])
            == json!({"both": 8, "sent": 3, "busy": 30, "own": 11})
    });
}

#[test]
fn the_metrics_api_serves_cpu_and_memory_where_it_exists() {
    let scenario = Scenario::alone(fleet::repo(&[], &[vec![node("a", 8, "1")]]));
    let metrics = [
        "{name: c, sensor: kubernetes cpu}",
        "{name: m, sensor: kubernetes memory}",
        "{name: cpu, formula: add(c)}",
        "{name: memory, formula: max(m)}",
    ];
    metrics::write(&scenario, &reading(&["cpu", "memory"]), &metrics, &[]);
    scenario.settle();
    Run::of(&mut scenario.named(&["plan", "--live"]))
        .ok()
        .says("`c`: this cluster has no metrics API");

    // No container runs here, so the API server itself serves that path, from a custom resource.
    scenario.create(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
          metadata: {name: pods.metrics.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
          spec: {group: metrics.k8s.io, scope: Namespaced, names: {plural: pods, kind: PodMetrics},
            versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}",
    );
    scenario.kubectl(&["wait", "--for=condition=Established", "crd/pods.metrics.k8s.io"]).ok();
    for pod in pod_names(&scenario).iter().map(String::as_str).chain(["other"]) {
        let containers = json!([{"name": "a", "usage": {"cpu": "250000000n", "memory": "102400Ki"}}, {"name": "b", "usage": {"cpu": "50m", "memory": "28Mi"}}]);
        let (metadata, now) = (
            json!({"name": pod, "namespace": "default"}),
            stowage::fleet::Moment::now().to_string(),
        );
        scenario.create(&json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": metadata, "timestamp": now, "containers": containers}).to_string());
    }
    assert_eq!(params(&scenario, &[]), json!({"cpu": 0.6, "memory": 128}));
}

#[test]
fn pushes_need_the_applications_own_token_and_a_silent_server_delays_nothing() {
    const TOKEN: &str = "canary-0123456789";
    let (scenario, silent, address) = (Scenario::new(), Exporter::start(None), free_address());
    let metrics = [
        "{name: raw, sensor: own jobs}",
        "{name: load, formula: add(raw)}",
        "{name: slow, sensor: prometheus up}",
    ];
    metrics::write(&scenario, KEEP_UP, &metrics, &[r#"{name: 'a "b"', constraint: load > 300}"#]);
    scenario.write("app.yaml", app("shop", &[&API.replace("cpu: 1", "cpu: 10m")]));
    scenario.commit();
    let reconciler = scenario.start(&[
        "--listen",
        &address.to_string(),
        "--prometheus",
        &format!("http://{}", silent.address),
    ]);
    reconciler.wait_for(&format!("pushes need the Secret {}/shop-push", scenario.namespace));
    let push = |application: &str, token: &str, body: &str| {
        std::fs::write(scenario.home().join("body"), body).unwrap();
        let flags = [
            "-s",
            "-w",
            "%{http_code}",
            "--oauth2-bearer",
            token,
            "--data-binary",
            "@../body",
            &format!("http://{address}/v1/metrics/{application}"),
        ];
        Run::of(scenario.command("curl").args(flags)).stdout
    };
    assert!(push("shop", "", "raw 1").ends_with("401"));

    scenario.write("secret.yaml", format!("{{apiVersion: v1, kind: Secret, metadata: {{name: shop-push, namespace: $NS}}, stringData: {{token: {TOKEN}}}}}"));
    scenario.commit();
    eventually("the token is taken", || push("shop", TOKEN, "") == "204");
    assert!(push("shop", "canary-0123456780", "raw 900").ends_with("401"));
    assert!(push("other", TOKEN, "raw 900").ends_with("401"));
    assert!(
        push("shop", TOKEN, "raw 900\nrwa 1")
            .starts_with("line 2: no pushed metric is called `rwa`; did you mean `raw`?")
    );
    assert!(push("shop", TOKEN, "raw NaN").ends_with("400"));
    assert!(push("shop", TOKEN, "slow 1").ends_with("400"));
    assert!(push("shop", TOKEN, &"raw 900\n".repeat(140_000)).ends_with("413"));
    let many: String = (0..=20_000).map(|pod| format!("raw{{pod=\"{pod}\"}} 1\n")).collect();
    assert_eq!(push("shop", TOKEN, &many), "`raw`: it is over the limit of 20000 series\n413");

    assert_eq!(
        push("shop", TOKEN, "# TYPE raw gauge\nraw{pod=\"a\"} 150\njobs{pod=\"b\"} 200\n"),
        "204"
    );
    eventually("it has grown", || scenario.get("deployment/api")["spec"]["replicas"] == 4);
    let text = own_metrics(&scenario, address);
    assert!(
        text.contains(r#"stowage_slo_violated{application="shop",slo="a \"b\""} 1.0"#),
        "{text}"
    );
    assert!(!silent.requests().is_empty() && !reconciler.log().contains("canary"));
}
