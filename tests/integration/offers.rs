//! Offers, planned against snapshots; their import and export.

use itertools::Itertools;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::fleet::{self, node, nodes_of, offer, placed, worker};
use crate::support::{Repo, Run, app, application, project, seeded};

fn repo(offers: &str, cap: f64) -> Repo {
    let settings = format!("[provision]\nmax_hourly_cost = {cap}\n");
    fleet::repo(
        &[("offers.yaml", offers), ("stowage.toml", &settings)],
        &[vec![node("own", 4, "0.1")]],
    )
}

fn plan(repo: &Repo, replicas: u32, cpu: &str) -> Run {
    repo.write("a.yaml", app("a", &[&worker("api", replicas, cpu, "")]));
    repo.stowage(&["plan", "-ojson"])
}

fn made(plan: &Value) -> Value {
    plan["provision"].as_array().unwrap().iter().map(|it| it["machine"].clone()).collect()
}

#[test]
fn one_description_of_gitea_is_planned_in_three_settings() {
    let folder = |setting: &str| project(&format!("contrib/examples/gitea/{setting}"));
    let settings = ["production", "no-arm64", "laptop"];
    for file in ["app.yaml", "size.ampl", "catalogue/postgresql.yaml", "offers/kubevirt.yaml"] {
        assert!(
            settings.map(|it| std::fs::read(folder(it).join(file)).unwrap()).iter().all_equal(),
            "{file}"
        );
    }
    let plan = |setting, format| {
        Repo::new().stowage(&["plan", &folder(setting).display().to_string(), "-o", format]).ok()
    };
    let plans = settings.map(|it| plan(it, "json").json());
    assert_eq!(
        plans.each_ref().map(made),
        [
            json!([]),
            json!(["emulated-arm64-1"]),
            json!(["emulated-vm-1", "vm-1", "k3s-1", "k3s-arm64-1"])
        ]
    );
    assert_eq!(
        plans.each_ref().map(|it| &application(it, "gitea")["objectives"]["cores"]),
        [&json!(10), &json!(10), &json!(5)]
    );
    assert_eq!(nodes_of(&plans[1], "runner-arm64"), &json!({"emulated-arm64-1": 1}));
    assert_eq!(
        plans[2]["provision"][3],
        json!({"action": "make", "machine": "k3s-arm64-1", "offer": "k3s-arm64", "cluster": "local", "host": "emulated-vm-1", "after": "emulated-vm-1", "hourly_cost": 0.0})
    );
    insta::assert_snapshot!(plan("laptop", "text"));
    let laptop = Repo::new();
    laptop.copy(&folder("laptop"));
    laptop
        .stowage(&["explain", "gitea"])
        .ok()
        .says("gitea.cpu is 1: less would be worse for `cores`")
        .says("gitea.memory is 2048: less would break");
}

#[test]
fn nothing_is_rented_without_a_cap_or_beyond_it_or_for_what_fits() {
    let repo = repo(&(offer("small", 2, 0.2, "") + &offer("large", 8, 0.5, "limit: 1")), 1.0);
    assert_eq!(made(&plan(&repo, 4, "1").ok().json()), json!([]));
    let full = plan(&repo, 16, "1").ok().json();
    assert_eq!(
        (made(&full), &full["hourly_cost"], &full["status"]),
        (json!(["large-1", "small-1", "small-2"]), &json!(1.0), &json!("optimal"))
    );
    assert_eq!(
        made(&plan(&repo, 17, "1").exits(1).says("the cap of 1.000 an hour").json()),
        json!([])
    );

    repo.write("b.yaml", app("b", &[&worker("modest", 3, "2", "")]));
    let plan_of_two = plan(&repo, 30, "1").exits(1).json();
    assert_eq!(
        (made(&plan_of_two), &application(&plan_of_two, "b")["state"]),
        (json!(["small-1"]), &json!("planned"))
    );
    repo.remove("b.yaml");
    repo.write("size.ampl", "var api.replicas integer >= 1, <= 40; maximize n: api.replicas;");
    assert_eq!(plan(&repo, 1, "1").ok().json()["placements"][0]["replicas"], 16);
    repo.remove("size.ampl");

    repo.write("policies/p.ncl", r#"{deny = fun {object, ..} => if object.metadata.name == "small-1" then ["too small"] else []}"#);
    assert_eq!(
        made(&plan(&repo, 5, "1").ok().says("the offer `small` is not used").json()),
        json!(["large-1"])
    );
    repo.write("stowage.toml", "");
    plan(&repo, 5, "1").exits(1).says("nothing is rented without a spending cap");
}

#[test]
fn a_machine_has_room_for_its_daemons_and_serves_intents_in_any_cluster() {
    let northern = offer("northern", 4, 0.3, "cluster: edge")
        .replace("8Gi}", "8Gi, labels: {topology.kubernetes.io/region: north}}");
    let repo = repo(&(offer("tight", 5, 0.2, "") + &offer("roomy", 6, 0.25, "") + &northern), 9.0);
    repo.write("snapshot/edge.json", r#"{"items": []}"#);
    repo.write(
        "logs.yaml",
        app("logs", &["{name: logs, type: daemon, properties: {image: a, cpu: 500m}}"]),
    );
    repo.write("b.yaml", placed("b", &[worker("far", 1, "1", "")], "intents: [{region: north}]"));
    let plan = plan(&repo, 1, "5").ok().json();
    assert_eq!(
        (made(&plan), nodes_of(&plan, "logs")),
        (json!(["northern-1", "roomy-1"]), &json!({"own": 1, "roomy-1": 1}))
    );
}

#[test]
fn long_lists_spreads_hosts_and_a_tight_cap_hide_no_plan() {
    let many = |count: u32, make: &dyn Fn(u32) -> String| (0..count).map(make).join("");
    let cost = |offers: &str, cap, component: &str, more: &str| {
        let repo = repo(offers, cap);
        repo.write("a.yaml", app("a", &[component]));
        repo.write("b.yaml", more);
        repo.stowage(&["plan", "-ojson"]).ok().json()["hourly_cost"].clone()
    };
    let with = |replicas, cpu, more: &str| {
        worker("api", replicas, cpu, "").replace("traits: [", &format!("traits: [{more}, "))
    };
    let own = "labelSelector: {matchLabels: {app.oam.dev/component: api}}";
    let spread = format!(
        "{{type: topologyspreadconstraints, properties: {{constraints: [{{maxSkew: 1, topologyKey: stowage.dev/machine, {own}}}]}}}}"
    );
    assert_eq!(cost(&offer("a", 4, 0.2, ""), 9.0, &with(20, "500m", &spread), ""), 0.6);

    let daemon = app("b", &["{name: logs, type: daemon, properties: {image: a, cpu: 200m}}"]);
    let tight = many(64, &|it| offer(&format!("t{it}"), 5, 0.1, "")) + &offer("roomy", 6, 0.9, "");
    assert_eq!(cost(&tight, 9.0, &worker("api", 2, "5", ""), &daemon), 1.8);

    let zoned = many(120, &|it| {
        offer(&format!("z{it}"), 8, f64::from(it + 10) / 100.0, "")
            .replace("8Gi}", &format!("8Gi, labels: {{zone: z{}}}}}", it / 40))
    });
    let apart = format!(
        "{{type: affinity, properties: {{podAntiAffinity: {{required: [{{topologyKey: zone, {own}}}]}}}}}}"
    );
    assert_eq!(cost(&zoned, 9.0, &with(3, "5", &apart), ""), 1.5);

    let tainted = many(9, &|it| {
        offer(&format!("h{it}"), 6, 0.1, "")
            .replace("8Gi}", "8Gi, taints: [{key: a, effect: NoSchedule}]}")
    });
    let guest = offer("guest", 5, 0.0, "runsOn: {labels: {}}")
        .replace("8Gi}", "1Gi, resources: {example.com/a: 1}}");
    let needy = with(
        1,
        "1",
        "{type: json-patch, properties: {operations: [{op: add, path: /spec/template/spec/containers/0/resources/limits/example.com~1a, value: '1'}]}}",
    );
    assert_eq!(cost(&(tainted + &offer("open", 6, 0.5, "") + &guest), 9.0, &needy, ""), 0.5);

    let repo =
        repo(&(offer("dear", 8, 0.95, "watts: 20") + &offer("cheap", 8, 0.1, "watts: 50")), 1.0);
    repo.write("stowage.toml", repo.read("stowage.toml") + "[placement]\nobjective = 'energy'");
    assert_eq!(made(&plan(&repo, 2, "6").ok().json()), json!(["cheap-1", "cheap-2"]));
    repo.write("b.yaml", app("b", &[&worker("db", 1, "99", "")]));
    repo.edit("a.yaml", "metadata: {", "metadata: {annotations: {stowage.dev/depends-on: b}, ");
    assert_eq!(
        made(&repo.stowage(&["plan", "-ojson"]).exits(1).says("no machine is made for `a`").json()),
        json!([])
    );
}

#[test]
fn mistakes_in_offers_are_named_and_hold_no_application() {
    let cases = [
        (
            offer("a", 1, 0.1, "runsOn: {offer: b}") + &offer("b", 1, 0.1, "runsOn: {offer: a}"),
            "run on each other in a circle: `a`, `b`",
        ),
        (
            offer("a", 1, 0.1, "runsOn: {offer: hots}") + &offer("host", 2, 0.1, ""),
            "did you mean `host`?",
        ),
        (
            offer("a", 2, 0.1, "runsOn: {offer: b, overhead: {cpu: 1}}") + &offer("b", 2, 0.1, ""),
            "its host has less",
        ),
        (offer("a", 1, 0.1, "maximum: 1"), "maximum"),
        (offer("a", 1, 0.1, "parameters: {type: 'x; reboot'}"), "may have only letters"),
        (
            offer("a", 1, 0.1, "").replace("}'}}", "}'}, spec: '${parameters.type}'}"),
            "give `type` under `parameters`",
        ),
        (offer("a", 1, 0.1, "").replace("${stowage.name}", "one"), "the same for each machine"),
        (offer("a", 1, 0.1, "").replace("8Gi", "8"), "memory needs its unit"),
        (
            offer("a", 1, 0.1, "cluster: ci").replace("stowage.name", "stowage.cluster"),
            "the same for each machine",
        ),
        (offer("a", 1, 0.1, "founds: local"), "the cluster that the reconciler runs in"),
        (offer("a", 1, 0.1, "founds: true"), "founds"),
        (offer("a", 1, 0.1, "founds: ci, cluster: cd"), "found one cluster and join another"),
        (offer("a", 1, 0.1, "founds: ci, madeIn: ci"), "`a` needs that cluster"),
        (
            offer("a", 1, 0.1, "founds: ci, runsOn: {offer: b}")
                + &offer("b", 2, 0.1, "cluster: cd")
                + &offer("c", 2, 0.1, "founds: cd, madeIn: ci"),
            "to found the cluster `ci`, `a` needs that cluster",
        ),
        (offer("a", 1, 0.1, "").repeat(2), "two of the kind Offer are called `a`"),
    ];
    for (offers, message) in cases {
        let plan =
            plan(&repo(&offers, 1.0), 1, "1").exits(1).says(message).says("offers.yaml:").json();
        assert_eq!(application(&plan, "a")["state"], "planned");
    }
}

#[test]
fn offers_come_from_nickel_a_price_list_or_turtle_and_go_back_to_turtle() {
    let repo = repo("", 9.0);
    repo.write(
        "template.yaml",
        std::fs::read_to_string(project("contrib/offers/karpenter.yaml")).unwrap(),
    );
    let import = |file: &str, text: &str| {
        repo.write(&format!("../{file}"), text);
        Run::of(repo.command("rm").args(["-rf", "new"])).ok();
        repo.stowage(&["import", &format!("../{file}"), "--into=new", "--template=karpenter"])
    };
    let clean = "name,cpu,memory,price,architecture\nm6i.large,2,8,0.096,amd64\nc7g.2xlarge,8,16,0.29,arm64\n";
    import("prices.csv", clean).ok();
    let written = repo.read("new/offers.yaml");
    let typed = "\u{feff}sep=;\r\nPrices\r\nInstance Type;vCPUs;Memory (GiB);Price;Arch\r\nm6i.large;2 vCPUs;8192 MiB;$0,096;x86_64\r\n;;;;\r\nx1;1;1;unavailable;\r\n\"c7g.2xlarge\"; 8;16 GiB;0,29 €;aarch64";
    import("prices.CSV", typed).ok().says("without a price are left out: 1");
    assert_eq!(repo.read("new/offers.yaml"), written);
    assert_eq!(made(&plan(&repo, 1, "6").ok().json()), json!(["c7g-2xlarge-1"]));

    repo.write("more.ncl", r#"[16, 32] |> std.array.map (fun n => {apiVersion = "stowage.dev/v1", kind = "Offer", metadata.name = "big-%{std.to_string n}",
        spec = {provides = {cpu = n, memory = "64Gi"}, price = n / 20, template = "karpenter", parameters.type = "big", runsOn.labels.size = "huge"}})"#);
    let key = repo.ssh_key("host").1;
    repo.stowage(&[
        "device",
        "add",
        "gate",
        "--address=10.9.8.7",
        "--owner=\"a\" .",
        "--cpu=4",
        "--memory=2Gi",
        "--host-key",
        &key,
    ])
    .ok();
    let export = || repo.stowage(&["export", "--currency=EUR"]).ok().stdout;
    let turtle = export();
    let parts = [
        "<urn:stowage:node:local:own> a cocoon:ComputeService , stowage:Node",
        r#"stowage:owner "\"a\" .""#,
        "cocoon:hasCurrencyValue 0.096",
        "<urn:stowage:offer:big-32>",
    ];
    assert!(parts.iter().all(|it| turtle.contains(it)) && !turtle.contains("10.9.8.7"), "{turtle}");
    repo.remove("more.ncl");
    import("all.ttl", &turtle).ok();
    assert_eq!(export(), turtle);

    let foreign = "@prefix c: <https://w3id.org/cocoon/v1.0.1#> . @prefix gr: <http://purl.org/goodrelations/v1#> . @prefix s: <https://schema.org/> .
        @prefix u: <http://qudt.org/1.1/vocab/unit#> .
        <Cloud/N1> a c:VM; c:numberOfCores \"6\"; c:hasMemory [s:amountOfThisGood 22.5; s:unitCode c:GB]; gr:hasPriceSpecification
          [c:hasCurrencyValue 3e-1; gr:hasUnitOfMeasurement u:Hour; c:inRegion <Region/east>], [c:hasCurrencyValue 0.2; gr:hasUnitOfMeasurement u:Hour; c:inRegion <Region/west>], [c:hasCurrencyValue 0.01] .";
    import("other.ttl", foreign).ok();
    assert_eq!(made(&plan(&repo, 1, "6").ok().json()), json!(["n1-west-1"]));
    import("bad.ttl", "<a> <b>\n .").exits(1).says("bad.ttl:2:2");
    import("bad.csv", &clean.replace("0.29", "0,29")).exits(1).says("bad.csv:3:1");
    import("bad.csv", "name;cpu;memory;price\na;1;1,024;1")
        .exits(1)
        .says("the `memory` of this row");
    import("bad.csv", "name,cpu,price\n").exits(1).says("no column `memory`");
}

fn fits(items: &[u32], bins: &mut [u32]) -> bool {
    let Some((first, rest)) = items.split_first() else { return true };
    (0..bins.len()).any(|bin| {
        let Some(left) = bins[bin].checked_sub(*first) else { return false };
        bins[bin] = left;
        let does = fits(rest, bins);
        bins[bin] += first;
        does
    })
}

proptest! {
    #![proptest_config(seeded(60))]

    /// The third offer runs on the second, with a core of overhead.
    #[test]
    fn the_choice_of_offers_equals_brute_force(pods in prop::collection::vec((1..6_u32, any::<bool>()), 1..5), offers in prop::array::uniform3((2..9_u32, 1..60_u32, 1..3_u32))) {
        let [(cores_a, price_a, limit_a), (cores_b, price_b, limit_b), (cores_c, price_c, limit_c)] = offers;
        let cores_c = cores_c.min(cores_b - 1);
        let best = itertools::iproduct!(0..=1, 0..=limit_a, 0..=limit_b, 0..=limit_c).filter(|&(own, a, b, c)| {
            // Each pod that may run anywhere is tried in the guests and outside of them.
            pods.iter().map(|(_, needs_guest)| if *needs_guest { vec![true] } else { vec![true, false] }).multi_cartesian_product().any(|inside| {
                let side = |wanted| pods.iter().zip(&inside).filter(move |(_, it)| **it == wanted).map(|((cores, _), _)| *cores).collect_vec();
                let on_hosts = (0..c).map(|_| 0..b as usize).multi_cartesian_product().any(|hosts| {
                    let left = (0..b as usize).map(|it| cores_b.checked_sub(hosts.iter().filter(|host| **host == it).count() as u32 * (cores_c + 1)));
                    left.collect::<Option<Vec<_>>>().is_some_and(|left| fits(&side(false), &mut [left, vec![4; own as usize], vec![cores_a; a as usize]].concat()))
                });
                on_hosts && fits(&side(true), &mut vec![cores_c; c as usize])
            })
        }).map(|(own, a, b, c)| 10 * own + a * price_a + b * price_b + c * price_c).min();

        let written = |name, cores, price: u32, more: &str| offer(name, cores, f64::from(price) / 100.0, more);
        let guest = written("c", cores_c, price_c, &format!("limit: {limit_c}, runsOn: {{offer: b, overhead: {{cpu: 1}}}}")).replace("8Gi}", "1Gi, architecture: arm64}");
        let repo = repo(&(written("a", cores_a, price_a, &format!("limit: {limit_a}")) + &written("b", cores_b, price_b, &format!("limit: {limit_b}")) + &guest), 99.0);
        let arm = "traits: [{type: affinity, properties: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/arch, values: [arm64]}]}]}}}}, ";
        let components = pods.iter().enumerate().map(|(place, (cores, needs_guest))| worker(&format!("w{place}"), 1, &cores.to_string(), "").replace("traits: [", if *needs_guest { arm } else { "traits: [" })).collect_vec();
        repo.write("a.yaml", app("a", &components.iter().map(String::as_str).collect_vec()));
        let run = repo.stowage(&["plan", "-ojson"]);
        let cost = (run.code == 0).then(|| (run.json()["hourly_cost"].as_f64().unwrap() * 100.0).round() as u32);
        prop_assert_eq!(cost, best, "{}", run);
    }
}
