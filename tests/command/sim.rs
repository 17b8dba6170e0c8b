//! `--device sim` and its profiles.

use crate::Folder;

const JOB: &str = "sums.rlx --input x=x.npy --device sim";

#[test]
fn bench_reports_a_virtual_time_that_repeats_and_follows_the_profile() {
    let folder = Folder::new();
    folder.write("slow.json", "\u{feff}{\"link\": {\"wait_ticks\": 1000000000}}");
    let virtual_ms = |profile: &str| {
        let line = format!("bench {JOB} --placement host --runs 1 --json --sim-profile {profile}");
        folder.json(&line)["virtual_ms"].as_f64().unwrap()
    };
    assert_eq!(virtual_ms("roomy"), virtual_ms("discrete"));
    assert!(virtual_ms("slow.json") > 1000.0 && virtual_ms("roomy") < 1.0);
    assert!(folder.json("bench sums.rlx --input x=x.npy --runs 1 --json")["virtual_ms"].is_null());
}

#[test]
fn an_injected_fault_fails_the_command() {
    let folder = Folder::new();
    assert_eq!(folder.stdout(&format!("run {JOB}")), "y: f32[4] [1.0, 3.0, 6.0, 10.0]\n");
    folder.write("dies.json", r#"{"fault": {"kind": "device_lost", "call": 1}}"#);
    let line = format!("run {JOB} --placement device --sim-profile dies.json");
    folder.write("sums.rlx", "rlx 1\ninput x: f32[4]\ny = neg(x)\noutput y");
    folder.fails(&line, 1, "sim: the device was lost: the fault was injected");
}

#[test]
fn a_profile_that_cannot_be_used_is_refused() {
    let folder = Folder::new();
    folder.write("wrong.json", r#"{"queue_depth": 0}"#);
    let with = |profile: &str| format!("run {JOB} --sim-profile {profile}");
    folder.fails(&with("tiny"), 1, "expected roomy, cramped, discrete, integrated, or a JSON file");
    folder.fails(&with("wrong.json"), 1, "wrong.json: sim: invalid profile: queue_depth: ");
    folder.fails("run sums.rlx --sim-profile cramped", 1, "needs --device sim, found cpu");
}
