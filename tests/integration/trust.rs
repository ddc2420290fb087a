//! `--allowed-signers`, with signatures by real Git and OpenSSH.

use crate::support::{Run, Scenario, config_map};

struct Signed {
    scenario: Scenario,
    signers: String,
}

impl Signed {
    /// Trusts the keys `ed25519`, `ecdsa` and `rsa`, and not `stranger`.
    fn new() -> Self {
        let scenario = Scenario::new();
        scenario.ssh_key("stranger");
        let line = |kind: &str| {
            let path = scenario.home().join(kind);
            Run::of(
                scenario.command("ssh-keygen").args(["-q", "-t", kind, "-N", "", "-f"]).arg(&path),
            )
            .ok();
            format!(
                "a@example.com namespaces=\"git\" {}\r\n",
                std::fs::read_to_string(path.with_extension("pub")).unwrap().trim()
            )
        };
        let signers = scenario.home().join("signers").display().to_string();
        std::fs::write(
            &signers,
            format!("\u{feff}# The team\r\n{}", ["ed25519", "ecdsa", "rsa"].map(line).concat()),
        )
        .unwrap();
        Self { scenario, signers }
    }

    fn commit(&self, value: &str, key: &str, year: u32) -> String {
        self.scenario.write("a.yaml", config_map("a", value));
        self.scenario.git(&["add", "."]);
        let key = format!("user.signingkey={}", self.scenario.home().join(key).display());
        let mut git = self.scenario.command("git");
        git.env("GIT_COMMITTER_DATE", format!("{year}-01-01T00:00:00Z"));
        Run::of(git.args(["-c", "gpg.format=ssh", "-c", &key, "commit", "-S", "-m", value])).ok();
        self.scenario.git(&["rev-parse", "HEAD"])
    }

    fn run(&self) -> Run {
        self.scenario.once_with(&["--allowed-signers", &self.signers])
    }
}

#[test]
fn only_commits_of_allowed_keys_are_applied_and_the_last_one_stays_in_force() {
    let signed = Signed::new();
    let scenario = &signed.scenario;
    for key in ["ed25519", "ecdsa", "rsa"] {
        signed.commit(key, key, 2020);
        signed.run().ok();
        assert_eq!(scenario.value("a"), key);
    }
    let genuine = scenario.git(&["cat-file", "commit", "HEAD"]);
    signed.commit("strange", "stranger", 2020);
    signed.run().exits(1).says("a key that is not allowed");

    let tree = scenario.git(&["rev-parse", "HEAD^{tree}"]);
    let forged = scenario.home().join("forged");
    std::fs::write(&forged, format!("tree {tree}\n{}\n", genuine.split_once('\n').unwrap().1))
        .unwrap();
    let forged = scenario.git(&["hash-object", "-w", "-t", "commit", forged.to_str().unwrap()]);
    scenario.git(&["reset", "--hard", &forged]);
    signed.run().exits(1).says("does not match its signature");

    scenario.write("a.yaml", config_map("b", "unsigned"));
    scenario.commit();
    scenario.kubectl(&["delete", "configmap/a"]).ok();
    signed.run().exits(1).says("is not signed");
    assert!(scenario.value("a") == "rsa" && !scenario.exists("configmap/b"));

    std::fs::write(&signed.signers, "\nsomeone ssh-ed25519 oops\n").unwrap();
    signed.run().exits(1).says("signers:2");
}

#[test]
fn going_back_to_an_older_commit_waits_for_consent() {
    let signed = Signed::new();
    let scenario = &signed.scenario;
    let old = signed.commit("old", "ed25519", 2020);
    signed.commit("backdated", "ed25519", 2019);
    signed.commit("new", "ed25519", 2021);
    signed.run().ok();
    signed.commit("descends", "ed25519", 2018);
    signed.run().ok();
    scenario.git(&["reset", "--hard", "HEAD~"]);
    signed.run().exits(1).says("stowage confirm");
    signed.commit("newest", "ed25519", 2022);
    signed.run().ok();

    scenario.git(&["reset", "--hard", &old]);
    assert_eq!(signed.run().exits(1).says("stowage confirm").json()["awaits_confirmation"], true);
    assert_eq!(scenario.value("a"), "newest");
    scenario.control(&["confirm"]).ok().says(&old[..8]);
    signed.run().ok();
    assert_eq!(scenario.value("a"), "old");

    scenario.git(&["checkout", "--orphan", "fresh"]);
    scenario.git(&["branch", "-f", "main", &signed.commit("rewritten", "ed25519", 2023)]);
    signed.run().ok();
    assert_eq!(scenario.value("a"), "rewritten");
}
