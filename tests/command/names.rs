//! A name from a model is only ever text.

use rlx::{DType, TensorType};

use crate::Folder;

/// Would end a comment, a string or a line, and clear a terminal.
const NAME: &str = "*/ \"\n}; marker \u{1b}[2J\u{202e}";

/// Gives `NAME` to an input, a constant, a kernel, a loop, a host op and an output.
fn folder_with_model() -> Folder {
    let folder = Folder::new();
    let text = "rlx 1
        input x: f32[4] @NAME
        start: f32[] = constant(1) @NAME
        grown = exp(x) @NAME
        last = scan(; start; grown) length=4 @NAME {
          input h: f32[] @NAME
          input x: f32[] @NAME
          next = mul(h, x) @NAME
          yield next
        }
        wide: f64[] = convert(last) @NAME
        output NAME = wide";
    folder.write("named.rlx", text.replace("NAME", &format!("{NAME:?}")));
    folder
}

#[test]
fn names_reach_the_terminal_escaped_and_kernels_not_at_all() {
    let folder = folder_with_model();
    let devices =
        [("cpu", true), ("wgpu", cfg!(feature = "wgpu")), ("cuda", cfg!(feature = "cuda"))];
    for (device, _) in devices.into_iter().filter(|(_, is_built)| *is_built) {
        let line =
            format!("explain named.rlx --device {device} --placement host --graph --kernels");
        let text = folder.stdout(&line);
        assert!(text.contains("marker"), "{text}");
        assert!(!text.contains(['\u{1b}', '\u{202e}']) && !text.contains("\n}; marker"), "{text}");

        // Source is printed from a kernel alone. The first line of each is its launch's label.
        for kernel in folder.json(&format!("{line} --json"))["kernels"].as_array().unwrap() {
            let (_, kernel) = kernel.as_str().unwrap().split_once('\n').unwrap();
            assert!(!kernel.contains("marker"), "{kernel}");
        }
    }
    folder.fails("run named.rlx", 1, &format!("input {NAME:?}: it is missing"));
}

#[test]
fn an_output_is_printed_escaped_and_stored_under_its_exact_name() {
    let folder = Folder::new();
    folder.write("named.rlx", format!("rlx 1\ninput x: f32[4]\noutput {NAME:?} = x"));
    let report = folder.stdout("run named.rlx --input x=x.npy");
    assert_eq!(report, format!("{}: f32[4] [1.0, 2.0, 3.0, 4.0]\n", NAME.escape_debug()));
    folder.stdout("run named.rlx --input x=x.npy --output out.safetensors");
    folder.write_identity(NAME, TensorType::new(DType::F32, [4]));
    assert_eq!(folder.stdout("run same.rlx --inputs out.safetensors"), report);
}

#[test]
fn a_name_that_is_a_dangerous_path_does_not_go_into_an_archive() {
    let folder = Folder::new();
    for name in ["../up", "a/../../up", "..\\up", "cut\0short", &"long".repeat(20_000)] {
        folder.write("named.rlx", format!("rlx 1\ninput x: f32[4]\noutput {name:?} = x"));
        folder.fails("run named.rlx --input x=x.npy --output out.npz", 1, "no safe name");
    }
}
