//! The `rlx` command as its users see it: exit statuses, messages and files.

mod arrays;
mod diagnosis;
mod names;
#[cfg(feature = "sim")]
mod sim;
mod stopping;
mod text;

use std::fs::{self, File};
use std::io::Read;
use std::process::{Command, Output};

use rlx::{Builder, DType, ScanOutputs, TensorType};
use serde_json::Value;
use tempfile::TempDir;
use zip::ZipArchive;

/// A folder that holds `sums.rlx`, the running sums of `x: f32[4]`, and `x.npy` for it.
struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        let mut b = Builder::new();
        let x = b.input("x", TensorType::new(DType::F32, [4])).unwrap();
        let zero = b.scalar(DType::F32, 0.0);
        b.set_name("sums");
        let scan = b.scan(&[zero], &[x], |b, sum, x| {
            let sum = b.add(sum[0], x[0])?;
            Ok(ScanOutputs { carries: vec![sum], per_step: vec![sum] })
        });
        let graph = b.finish([("y", scan.unwrap().per_step[0])]).unwrap();
        let folder = Folder(TempDir::new().unwrap());
        folder.write("sums.rlx", graph.to_string());
        folder.write("x.npy", npy("'<f4'", "(4,)", &floats(&[1.0, 2.0, 3.0, 4.0])));
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    /// Writes `same.rlx`, whose output is its input.
    fn write_identity(&self, name: &str, ty: TensorType) {
        let mut b = Builder::new();
        let x = b.input(name, ty).unwrap();
        self.write("same.rlx", b.finish([(name, x)]).unwrap().to_string());
    }

    fn member(&self, archive: &str, name: &str) -> Vec<u8> {
        let file = File::open(self.0.path().join(archive)).unwrap();
        let mut bytes = Vec::new();
        ZipArchive::new(file).unwrap().by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rlx"));
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command
    }

    fn stdout(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.stdout(line)).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, code: i32, message: &str) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!(status.code(), Some(code), "{line}: {stderr}");
        assert!(stderr.contains(message) && stdout.is_empty(), "{line}: {stderr}");
    }
}

fn floats(elements: &[f32]) -> Vec<u8> {
    elements.iter().flat_map(|element| element.to_le_bytes()).collect()
}

fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy_with(&format!("'descr': {descr}, 'fortran_order': False, 'shape': {shape}"), data)
}

fn npy_with(fields: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{:<117}\n", format!("{{{fields}, }}"));
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

#[test]
fn run_prints_a_small_output_in_full() {
    let report = Folder::new().stdout("run sums.rlx --input x=x.npy");
    assert_eq!(report, "y: f32[4] [1.0, 3.0, 6.0, 10.0]\n");
}

#[test]
fn run_summarises_a_large_output() {
    let folder = Folder::new();
    let elements: Vec<f32> = (0..99).map(|n| n as f32).chain([f32::NAN]).collect();
    folder.write_identity("x", TensorType::new(DType::F32, [100]));
    folder.write("x.npy", npy("'<f4'", "(100,)", &floats(&elements)));
    let report = folder.stdout("run same.rlx --input x=x.npy");
    assert!(report.ends_with(", ...]\n  min 0.0, mean 49.0, max 98.0, 1 NaN\n"), "{report}");
}

#[test]
fn a_model_that_cannot_be_read_is_refused() {
    let folder = Folder::new();
    let text = fs::read(folder.0.path().join("sums.rlx")).unwrap();
    folder.write("cut.rlx", &text[..text.len() / 2]);
    folder.write("cut.onnx", [0x3a, 0x7f, 0x0a]);
    folder.fails("run cut.rlx", 1, "cut.rlx: line ");
    folder.fails("run cut.onnx", 1, "cut.onnx: the file is truncated");
    folder.fails("explain absent.rlx", 1, "absent.rlx: ");
    folder.fails("run x.npy", 1, "expected a model whose name ends in .onnx or .rlx");
}

#[test]
fn all_missing_inputs_are_named() {
    let folder = Folder::new();
    folder.write("two.rlx", "rlx 1\ninput a: f32[]\ninput b: i32[2]\noutput a");
    folder.fails("run two.rlx", 1, "found nothing\n  input \"b\" is missing too: expected i32[2]");
}

#[test]
fn control_characters_in_a_message_are_escaped() {
    Folder::new().fails("run \u{1b}c.rlx", 1, "error: \\u{1b}c.rlx: ");
}

#[test]
fn a_long_list_of_operands_is_counted() {
    let folder = Folder::new();
    let mut b = Builder::new();
    let mut sum = b.input("x", TensorType::new(DType::F32, [100])).unwrap();
    for term in 0..8 {
        let x = b.input(&format!("x{term}"), TensorType::new(DType::F32, [100])).unwrap();
        let factors: Vec<f32> = (term..term + 100).map(|factor| factor as f32).collect();
        let factors = b.constant(rlx::Tensor::new([100], &factors).unwrap());
        let product = b.mul(x, factors).unwrap();
        sum = b.add(sum, product).unwrap();
    }
    folder.write("wide.rlx", b.finish([("y", sum)]).unwrap().to_string());
    let plan = folder.stdout("explain wide.rlx");
    assert!(plan.contains(" +3 more +8 constants -> y:f32[100]"), "{plan}");
}

#[test]
fn wrong_usage_has_status_2() {
    let folder = Folder::new();
    folder.fails("", 2, "Usage");
    folder.fails("run", 2, "<MODEL>");
    folder.fails("run sums.rlx --device tpu", 2, "unknown device \"tpu\"");
    folder.fails("run sums.rlx --threads 0", 2, "expected a whole number of at least 1");
    folder.fails("run sums.rlx --inputs x.npy", 2, "--input NAME=FILE.npy");
    folder.fails("run sums.rlx --input x=x.npy --output y.npy", 2, "expected an .npz or");
    folder.fails("run sums.rlx --input x.npy", 2, "expected NAME=FILE.npy");
    folder.fails("run sums.rlx --emitter sse", 2, "unknown emitter \"sse\"");
    folder.fails("bench sums.rlx --runs 0", 2, "expected a whole number of at least 1");
}

#[test]
#[cfg(not(feature = "remote"))]
fn a_backend_that_the_build_lacks_is_a_refusal() {
    Folder::new().fails("run sums.rlx --device remote", 1, "this build has no remote backend");
}

#[test]
fn a_failure_leaves_the_output_file_as_it_was() {
    let folder = Folder::new();
    let mut b = Builder::new();
    let outputs = [1.0, 2.0].map(|number| ("y", b.scalar(DType::F32, number)));
    folder.write("clash.rlx", b.finish(outputs).unwrap().to_string());
    folder.write("out.npz", "earlier");
    folder.fails("run clash.rlx --output out.npz", 1, "two different outputs are named \"y\"");
    assert_eq!(fs::read(folder.0.path().join("out.npz")).unwrap(), b"earlier");
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 4);
    folder.fails("run sums.rlx --input x=x.npy --output no/out.npz", 1, "cannot write no/out.npz");
}

#[test]
fn bench_counts_what_explain_plans() {
    let folder = Folder::new();
    let planned = folder.json("explain sums.rlx --json");
    let counted = folder.json("bench sums.rlx --input x=x.npy --runs 5 --threads 2 --json");
    for key in ["host_ops", "launches", "bytes_to_host", "bytes_to_device", "arena_bytes"] {
        assert_eq!(planned[key].as_u64().unwrap(), counted[key], "{key}");
    }
    assert_eq!(planned["thunks"].as_array().unwrap().len(), counted["launches"]);
    assert_eq!(counted["runs"], 5);
    assert!(counted["median_ms"].as_f64().unwrap() < counted["compile_ms"].as_f64().unwrap());
}

#[test]
fn explain_prints_the_graph_and_the_kernels_on_request() {
    let folder = Folder::new();
    let plain = folder.stdout("explain sums.rlx --emitter avx2");
    let full = folder.stdout("explain sums.rlx --emitter avx2 --graph --kernels");
    assert!(plain.starts_with("plan for cpu, arena "), "{plain}");
    let (graph, kernels) = full.split_once(&plain).unwrap();
    assert!(graph.contains("scan") && kernels.contains("store"), "{full}");
}

#[cfg(feature = "wgpu")]
#[test]
fn a_scan_is_a_host_op_on_wgpu_whether_or_not_there_is_an_adapter() {
    let folder = Folder::new();
    let planned = folder.json("explain sums.rlx --device wgpu --placement host --json");
    for (key, count) in [("host_ops", 1), ("bytes_to_host", 16), ("bytes_to_device", 16)] {
        assert_eq!(planned[key], count, "{key}");
    }
    assert_eq!(planned["choices"][0]["kind"], "forced");
    let kept = folder.json("explain sums.rlx --device wgpu --placement device --json");
    assert_eq!(kept["host_ops"], 0);
}

#[test]
fn devices_lists_the_cpu_first() {
    let devices = Folder::new().json("devices --json");
    assert_eq!((&devices[0]["name"], &devices[0]["available"]), (&"cpu".into(), &true.into()));
    assert_eq!(devices[1]["name"], "wgpu");
}

#[test]
fn a_closed_pipe_is_not_a_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Folder::new().command("explain sums.rlx").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

/// `loss = rate * sum(x)`, by way of a scan.
const WEIGHTED_SUM: &str = "rlx 1
    input x: f32[4]
    input count: i32[]
    rate: f32[] = constant(0.5)
    start: f32[] = constant(0)
    loss = scan(rate; start; x) length=4 {
      input rate: f32[]
      input sum: f32[]
      input x: f32[]
      term = mul(rate, x)
      next = add(sum, term)
      yield next
    }
    output loss";

#[test]
fn grad_adds_an_output_for_each_input_or_constant() {
    let folder = Folder::new();
    folder.write("loss.rlx", WEIGHTED_SUM);
    folder.write("count.npy", npy("'<i4'", "()", &[0; 4]));
    folder.write("rate.npy", npy("'<f4'", "()", &floats(&[3.0])));
    let job = "loss.rlx --input x=x.npy --input count=count.npy --grad rate,x";
    for (replaced, rate) in [("", 0.5), ("--input rate=rate.npy", 3.0)] {
        folder.stdout(&format!("run {job} {replaced} --output out.npz"));
        assert!(folder.member("out.npz", "loss.npy").ends_with(&floats(&[10.0 * rate])));
        assert!(folder.member("out.npz", "grad_rate.npy").ends_with(&floats(&[10.0])));
        assert!(folder.member("out.npz", "grad_x.npy").ends_with(&floats(&[rate; 4])));
    }
    assert!(folder.json(&format!("bench {job} --runs 1 --json"))["median_ms"].is_number());
    assert!(folder.stdout("explain loss.rlx --grad x --graph").contains("scan_backward("));
}

#[test]
fn a_gradient_that_does_not_exist_is_refused() {
    let folder = Folder::new();
    folder.write("loss.rlx", WEIGHTED_SUM);
    let candidates = r#"no input or weight of this name; it has ["x", "count", "rate", "start"]"#;
    folder.fails("explain loss.rlx --grad rte", 1, candidates);
    folder.fails("explain loss.rlx --grad x,x", 1, "it is asked for twice");
    folder.fails("explain loss.rlx --grad count", 1, "only floats have derivatives, found i32[]");
    folder.fails("run sums.rlx --input x=x.npy --grad x", 1, "scalar as the loss, found f32[4]");
}
