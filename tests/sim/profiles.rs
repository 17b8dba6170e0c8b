//! Profiles by name and from JSON.

use rlx::sim::{Fault, Injection, Profile, WhenFull};
use rlx::{Compiler, Device, Options};

#[test]
fn a_file_states_what_differs_from_its_base() {
    let text = r#"{
        "base": "cramped",
        "when_full": "refuse",
        "fault": { "kind": "device_lost", "call": 9 },
        "gpu": { "cores": 2 }
    }"#;
    let mut expected = Profile::cramped();
    expected.when_full = WhenFull::Refuse;
    expected.fault = Some(Injection { kind: Fault::DeviceLost, call: 9 });
    expected.gpu.cores = 2;
    assert_eq!(Profile::from_json(text).unwrap(), expected);
    assert_eq!(Profile::from_json("{}").unwrap(), Profile::roomy());
    assert_eq!(Profile::named("integrated"), Some(Profile::integrated()));
}

#[test]
fn a_wrong_profile_is_refused_by_its_field() {
    for (text, problem) in [
        (r#"{"queue_depth": 0}"#, "queue_depth: expected at least 1, found 0"),
        (r#"{"queue_depth": -1}"#, "queue_depth: invalid value: integer `-1`"),
        (r#"{"depth": 1}"#, "depth: unknown field `depth`"),
        (r#"{"gpu": {"corse": 1}}"#, "gpu: unknown field `corse`"),
        (r#"{"gpu": {"cores": 9999999}}"#, "gpu.cores: expected at most 65536, found 9999999"),
        (r#"{"host": {"vector_bytes": 8}}"#, "host.vector_bytes: expected 16, 32 or 64, found 8"),
        (r#"{"base": "tiny"}"#, "base: expected one of roomy, cramped, discrete, integrated"),
        ("[", "invalid type: sequence"),
    ] {
        let error = Profile::from_json(text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("sim: invalid profile: {problem}")), "{error}");
    }
}

#[test]
fn a_wrong_profile_is_neither_opened_nor_planned_for() {
    let sim_profile = Profile { segment_bytes: 0, ..Profile::roomy() };
    let options = Options {
        device: Device::Sim,
        placement: rlx::Placement::Host,
        sim_profile,
        ..Options::default()
    };
    assert!(Compiler::new(&options).is_err());
    assert!(rlx::plan(&crate::negation(1).graph, &options).is_err());
}

#[test]
fn auto_never_takes_the_simulator() {
    let options = Options { device: Device::Auto, ..Options::default() };
    assert!(Compiler::new(&options).unwrap().simulator().is_none());
}
