//! `rlx check`, `rlx bench --trace` and `rlx explain --emit dot`.

use super::*;

#[test]
fn check_passes_a_right_run_and_fails_on_a_nan() {
    let folder = Folder::new();
    let run = || folder.command("check sums.rlx --input x=x.npy").output().unwrap();
    assert_eq!(run().stdout, b"the device and the interpreter agree, to 0.0e0\n");

    let infinities = [1.0, f32::INFINITY, f32::NEG_INFINITY, 4.0];
    folder.write("x.npy", npy("'<f4'", "(4,)", &floats(&infinities)));
    let Output { status, stderr, .. } = run();
    let message = String::from_utf8(stderr).unwrap();
    assert_eq!(status.code(), Some(1));
    assert!(
        message.ends_with("step 2 of scan \"sums\"\n  f32[] is NaN, from inf and -inf\n"),
        "{message}"
    );
}

/// The track and the name of each span, which must follow one another.
fn timeline(folder: &Folder, arguments: &str) -> Vec<(u64, String)> {
    let line = format!("bench {arguments} --input x=x.npy --runs 1 --trace t.json");
    assert!(folder.command(&line).output().unwrap().status.success());
    let trace: Value =
        serde_json::from_slice(&fs::read(folder.0.path().join("t.json")).unwrap()).unwrap();
    let mut spans = trace["traceEvents"].as_array().unwrap().clone();
    spans.retain(|event| event["ph"] == "X");
    let number = |event: &Value, key: &str| event[key].as_f64().unwrap();
    spans.sort_by(|a, b| number(a, "ts").total_cmp(&number(b, "ts")));
    for pair in spans.windows(2) {
        assert!(number(&pair[0], "ts") + number(&pair[0], "dur") <= number(&pair[1], "ts") + 1e-6);
    }
    let entry =
        |span: &Value| (span["tid"].as_u64().unwrap(), span["name"].as_str().unwrap().into());
    spans.iter().map(entry).collect()
}

#[test]
fn a_trace_has_a_span_for_each_thunk() {
    let folder = Folder::new();
    let text = "rlx 1\ninput x: f32[4]\ns = reduce(x) op=sum axes=[0]\ny = div(x, s)\noutput y\n";
    folder.write("shares.rlx", text);
    let spans = timeline(&folder, "shares.rlx");
    assert_eq!(spans.len(), 2);
    assert!(spans[0].1.contains("reduce") && spans[1].1.contains("div"), "{spans:?}");
}

#[cfg(feature = "sim")]
#[test]
fn a_trace_shows_a_host_op_between_its_transfers() {
    let spans = timeline(&Folder::new(), "sums.rlx --device sim --placement host");
    let expected = [
        (2, "inputs to the device, 16 B"),
        (2, "operands to the host, 16 B"),
        (3, "scan \"sums\""),
        (2, "results to the device, 16 B"),
        (2, "outputs to the host, 16 B"),
    ];
    assert_eq!(spans, expected.map(|(track, name)| (track, name.to_string())));
}

#[cfg(feature = "sim")]
#[test]
fn a_drawing_colours_host_ops_and_keeps_names_as_text() {
    let (folder, mut b) = (Folder::new(), Builder::new());
    let x = b.input("x\"] a -> b [\\N &lt;", TensorType::new(DType::F32, [4])).unwrap();
    let (power, zero) = (b.exp(x).unwrap(), b.scalar(DType::F32, 0.0));
    let scan = b.scan(&[zero], &[power], |b, sum, x| {
        Ok(ScanOutputs { carries: vec![b.add(sum[0], x[0])?], per_step: Vec::new() })
    });
    folder.write("odd.rlx", b.finish([("y", scan.unwrap().carries[0])]).unwrap().to_string());
    let line = "explain odd.rlx --device sim --placement host --emit dot";
    let text = String::from_utf8(folder.command(line).output().unwrap().stdout).unwrap();
    assert!(text.contains(r#"label="x\"] a -> b [\\N &amp;lt;\nf32[4]"]"#), "{text}");
    assert!(text.contains(r##"[fillcolor="#a6d8f5", label="exp"##), "{text}");
    assert!(text.contains(r##"[fillcolor="#fdc98a", label="scan"##), "{text}");
}
