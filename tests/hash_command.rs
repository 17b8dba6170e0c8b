//! `rlx hash` as its users see it, with `sha256sum`'s conventions.

use std::fs::{self, File};
use std::process::Command;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx_hash::{Algorithm, Function};
use serde_json::Value;
use tempfile::TempDir;

/// SHAKE256 of `abc`, and of nothing.
const ABC: &str = "483366601360a8771c6863080cc4114d8db44530f8f1e1ee4f94ea37e78b5739";
const EMPTY: &str = "46b9dd2b0ba88d13233b3feb743eeb243fcd52ea62b81b82b50c27646ed5762f";

/// A folder that holds the files `abc` and `empty`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        folder.write("abc", "abc");
        folder.write("empty", "");
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    /// The status, standard output and standard error.
    fn run(&self, line: &str, stdin: impl AsRef<[u8]>) -> (i32, String, String) {
        self.write("stdin", stdin);
        let mut command = Command::new(env!("CARGO_BIN_EXE_rlx"));
        command.args(line.split(' ')).current_dir(self.0.path());
        let output = command.stdin(File::open(self.0.path().join("stdin")).unwrap()).output();
        let output = output.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8);
        (output.status.code().unwrap(), stdout.unwrap(), stderr.unwrap())
    }

    fn stdout(&self, line: &str, stdin: impl AsRef<[u8]>) -> String {
        let (status, stdout, stderr) = self.run(line, stdin);
        assert_eq!((status, stderr.as_str()), (0, ""), "{line}");
        stdout
    }
}

#[test]
fn files_and_standard_input_are_listed_with_their_digests() {
    let folder = Folder::new();
    assert_eq!(folder.stdout("hash empty -", "abc"), format!("{EMPTY}  empty\n{ABC}  -\n"));
    assert_eq!(folder.stdout("hash --length 2", "abc"), "4833  -\n");
    assert!(folder.stdout("hash -a SHA3-224 abc", "").ends_with("ad73b46fdf  abc\n"));
}

#[test]
fn an_unreadable_file_fails_without_stopping_the_others() {
    let (status, stdout, stderr) = Folder::new().run("hash missing . abc", "");
    assert_eq!((status, stdout), (1, format!("{ABC}  abc\n")));
    assert!(stderr.starts_with("rlx: missing: ") && stderr.contains("\nrlx: .: "), "{stderr}");
}

#[test]
#[cfg(unix)]
fn odd_names_are_escaped_and_read_back() {
    let folder = Folder::new();
    folder.write("a\\b\nc\r", "abc");
    let list = folder.stdout("hash a\\b\nc\r", "");
    assert_eq!(list, format!("\\{ABC}  a\\\\b\\nc\\r\n"));
    assert_eq!(folder.stdout("hash -c", list), "\\a\\\\b\\nc\\r: OK\n");
}

#[test]
fn a_list_may_have_a_byte_order_mark_crlf_blanks_comments_and_upper_case() {
    let list =
        format!("\u{feff}{}  abc\r\n\r\n# note\n\n {EMPTY} *empty\n{ABC} abc", ABC.to_uppercase());
    assert_eq!(
        Folder::new().stdout("hash --check --strict", list),
        "abc: OK\nempty: OK\nabc: OK\n"
    );
}

#[test]
fn what_an_editor_has_done_to_a_list_is_named() {
    let utf16 = format!("\u{feff}{ABC}  abc\r\n");
    for (list, cause) in [
        (format!("{ABC}  abc \n").into_bytes(), "ends in white space"),
        (format!("{ABC}  abc\r{EMPTY}  empty\r").into_bytes(), "end in a line feed"),
        (utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(), "found UTF-16"),
    ] {
        let (status, _, stderr) = Folder::new().run("hash -c", list);
        assert!(status == 1 && stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn binary_mode_marks_the_name() {
    assert_eq!(Folder::new().stdout("hash -b abc", ""), format!("{ABC} *abc\n"));
}

#[test]
fn a_check_counts_each_kind_of_failure() {
    let folder = Folder::new();
    let list = format!("{ABC}  empty\n{ABC}  abc\nnonsense\n{ABC}00  abc\n{ABC}  missing\n");
    let (status, stdout, stderr) = folder.run("hash -c --warn", &list);
    assert_eq!((status, &*stdout), (1, "empty: FAILED\nabc: OK\nmissing: FAILED open or read\n"));
    assert!(stderr.starts_with("rlx: -: 3: improperly formatted shake256 line\n"), "{stderr}");
    assert!(stderr.ends_with(
        "rlx: WARNING: 2 lines are improperly formatted\n\
         rlx: WARNING: 1 listed file could not be read\n\
         rlx: WARNING: 1 computed checksum did NOT match\n"
    ));
    assert_eq!(folder.run("hash -c --quiet --ignore-missing", &list).1, "empty: FAILED\n");
    assert_eq!(folder.run("hash -c --status --ignore-missing", &list), (1, "".into(), "".into()));
}

#[test]
fn a_check_passes_only_if_it_verified_something() {
    let folder = Folder::new();
    let good = format!("{ABC}  abc\n");
    let endless = format!("{ABC}  {}\n", "x".repeat(1 << 20));
    for malformed in ["4833  abc\n", &format!("\\{ABC}  ab\\c\n"), &format!("{ABC}  -\n"), &endless]
    {
        assert!(folder.run("hash -c", malformed).2.contains("no properly formatted"));
        assert_eq!(folder.run("hash -c", malformed).0, 1);
        assert_eq!(folder.run("hash -c", format!("{malformed}{good}")).0, 0);
        assert_eq!(folder.run("hash -c --strict", format!("{malformed}{good}")).0, 1);
    }
    assert_eq!(folder.run("hash -c", "").0, 1);
    let (status, _, stderr) = folder.run("hash -c --ignore-missing", format!("{ABC}  missing\n"));
    assert_eq!((status, &*stderr), (1, "rlx: -: no file was verified\n"));
}

#[test]
fn lines_of_any_length_are_hashed_in_order() {
    let mut rng = SmallRng::seed_from_u64(0);
    let mut lines =
        Vec::from_iter((0..3000).map(|n| format!("{n}\r").repeat(rng.random_range(0..20))));
    lines[1700] = "long".repeat(150_000);
    lines.push("unended".into());
    let function = Function::from(Algorithm::Shake256);
    let digest = |line: &String| const_hex::encode(function.digest(line.as_bytes())) + "\n";
    let folder = Folder::new();
    assert!(
        folder.stdout("hash --lines", lines.join("\n"))
            == String::from_iter(lines.iter().map(digest))
    );
    assert_eq!(folder.stdout("hash --lines empty -", "abc\n\n"), format!("{ABC}\n{EMPTY}\n"));
}

#[test]
fn options_that_do_not_go_together_are_wrong_usage() {
    let folder = Folder::new();
    for options in [
        "-a md5",
        "-a sha3-256 --length 16",
        "--length 0",
        "--check --lines",
        "--sweep abc",
        "--sweep --lines",
        "--quiet",
        "--lines --quiet",
        "--device cpu",
        "--check --device cpu",
        "--lines --json",
    ] {
        assert_eq!(folder.run(&format!("hash {options}"), "").0, 2, "{options}");
    }
}

#[test]
fn a_model_may_name_the_hash_ops() {
    let folder = Folder::new();
    let model =
        "rlx 1\nx: u8[1,3] = constant(97, 98, 99)\ny = custom rlx.Shake256(x) length=2\noutput y";
    folder.write("model.rlx", model);
    assert_eq!(folder.stdout("run model.rlx", ""), "y: u8[1,2] [[72, 51]]\n");
}

#[test]
#[cfg(feature = "onnx")]
fn an_onnx_model_names_them_in_the_domain_rlx() {
    // A field of a protocol buffer that has a length, which is below 128.
    let field = |number: u8, parts: &[&[u8]]| {
        let contents = parts.concat();
        [vec![number << 3 | 2, contents.len() as u8], contents].concat()
    };
    let text = |number, text: &str| field(number, &[text.as_bytes()]);
    let length_is_2 = field(5, &[&text(1, "length"), &[3 << 3, 2], &[0xA0, 1, 2]]);
    let names = [text(1, "x"), text(2, "y"), text(4, "Shake256"), text(7, "rlx")].concat();
    let u8_1_by_3 = [1 << 3, 1, 1 << 3, 3, 2 << 3, 2];
    let x = field(5, &[&u8_1_by_3, &text(8, "x"), &text(9, "abc")]);
    let graph = field(7, &[&field(1, &[&names, &length_is_2]), &x, &field(12, &[&text(1, "y")])]);
    let opsets = [field(8, &[&[2 << 3, 17]]), field(8, &[&text(1, "rlx"), &[2 << 3, 1]])].concat();
    let folder = Folder::new();
    folder.write("model.onnx", [vec![1 << 3, 8], graph, opsets].concat());
    assert_eq!(folder.stdout("run model.onnx", ""), "y: u8[1,2] [[72, 51]]\n");
}

#[test]
fn a_sweep_reports_each_cell_and_the_break_even() {
    let folder = Folder::new();
    let report: Value = folder.stdout("hash --sweep --up-to 1MB --json", "").parse().unwrap();
    let [cell] = &report["cells"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(cell["count"] == 10_000 && cell["digests_match"] == true && cell["host_op"] == false);
    let time = |key: &str| cell[key].as_f64().unwrap();
    assert!(time("cold_ms") > time("start_up_ms") && time("kernel_ms") > 0.0);
    assert_eq!(report["break_even_warm_bytes"] == 320_000, time("warm_ms") < time("host_ms"));
    assert_eq!(folder.run("hash --sweep --up-to 1", "").0, 1);
}
