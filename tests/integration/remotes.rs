//! Fetching from and pushing to a real forge.

use crate::support::{Background, Forge, Run, Scenario, config_map, eventually};

#[test]
fn p1_https_is_polled_through_a_force_push_and_gets_status() {
    let (forge, scenario) = (Forge::get(), Scenario::new());
    let url = forge.host(&scenario);
    scenario.write("a.yaml", config_map("a", "1"));
    scenario.push();
    let trusting = |arguments: &[&str]| {
        let mut command = scenario.named(arguments);
        command.env("SSL_CERT_FILE", forge.certificate());
        command
    };
    let mut command =
        trusting(&["run", "--repo", &url, "--interval", "200ms", "--git-user", "deployer"]);
    let reconciler =
        Background::start(&scenario, command.env("STOWAGE_GIT_TOKEN", Forge::PASSWORD));
    reconciler.wait_for("committed status");

    scenario.git(&["checkout", "--quiet", "--orphan", "fresh"]);
    scenario.write("a.yaml", config_map("c", "1"));
    let revision = scenario.push();
    eventually("the clone's origin has the status", || {
        Run::of(&mut trusting(&["status", "-o", "json"])).stdout.contains(&revision)
    });
    assert!(scenario.exists("configmap/c") && !scenario.exists("configmap/a"));
    assert!(!reconciler.log().contains("ERROR"), "{}", reconciler.log());

    let pinned = trusting(&[
        "run",
        "--once",
        "--repo",
        &forge.with_login(&url, Forge::PASSWORD),
        "--ref",
        &revision,
    ]);
    drop(reconciler);
    Run::of(&mut { pinned }).ok();
}

#[test]
fn p35_https_checks_the_certificate_and_never_shows_the_token() {
    let (forge, scenario) = (Forge::get(), Scenario::new());
    let url = forge.host(&scenario);
    scenario.push();
    let once = |password| {
        scenario.named(&[
            "run",
            "--once",
            "--log-level",
            "trace",
            "--repo",
            &forge.with_login(&url, password),
        ])
    };
    let untrusted = Run::of(&mut once(Forge::PASSWORD)).exits(1).says("SSL_CERT_FILE");
    let refused = Run::of(once("canary-wrong").env("SSL_CERT_FILE", forge.certificate()))
        .exits(1)
        .says("--token-file");
    assert!(!format!("{untrusted}{refused}").contains("canary"));
}

#[test]
fn ssh_checks_the_host_and_deploys_even_with_a_read_only_key() {
    let forge = Forge::get();
    for read_only in [false, true] {
        let scenario = Scenario::new();
        forge.host(&scenario);
        scenario.write("a.yaml", config_map("a", "1"));
        scenario.push();
        let (key, public) = scenario.ssh_key("deploy");
        let url = forge.add_deploy_key(&scenario, &public, read_only);
        let once =
            || Run::of(&mut scenario.named(&["run", "--once", "--repo", &url, "--ssh-key", &key]));
        once().exits(1).says("known_hosts");

        std::fs::create_dir(scenario.home().join(".ssh")).unwrap();
        std::fs::write(scenario.home().join(".ssh/known_hosts"), forge.host_keys()).unwrap();
        once().ok().says(if read_only {
            "status could not be committed"
        } else {
            "committed status"
        });
        assert!(scenario.exists("configmap/a"));
        assert_eq!(scenario.git(&["ls-remote", "origin"]).contains("stowage/status"), !read_only);
        let status = scenario.control(&["status", "--repo", &url, "--ssh-key", &key]).ok();
        assert_eq!(status.stdout.contains("could not be committed"), read_only, "{status}");
    }
}
