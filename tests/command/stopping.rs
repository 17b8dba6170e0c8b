//! `--timeout` and Ctrl-C.

use std::fs;

use crate::Folder;

const ENDLESS: &str = include_str!("../endless.rlx");

fn names(folder: &Folder) -> Vec<String> {
    let entries = fs::read_dir(folder.0.path()).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn endless() -> Folder {
    let folder = Folder::new();
    folder.write("endless.rlx", ENDLESS);
    folder
}

#[test]
fn a_timeout_ends_an_endless_loop_and_leaves_no_file() {
    let folder = endless();
    let before = names(&folder);
    for line in ["run endless.rlx --output out.npz", "bench endless.rlx", "check endless.rlx"] {
        let line = format!("{line} --input x=x.npy --timeout 500ms");
        folder.fails(&line, 1, "the run has not finished by its deadline");
    }
    assert_eq!(names(&folder), before);
}

#[test]
fn a_timeout_ends_a_check_that_only_the_interpreter_is_slow_in() {
    let folder = Folder::new();
    let body = "input h: f32[4]\nnext = neg(h)\nyield next";
    let scan = format!("y = scan(; x;) length=100000000 {{\n{body}\n}}");
    folder.write("long.rlx", format!("rlx 1\ninput x: f32[4]\n{scan}\noutput y"));
    folder.fails("check long.rlx --input x=x.npy --timeout 1s", 1, "by its deadline");
    // One op, which would take the interpreter minutes.
    let product = "x: f32[2000,2000] = iota() axis=0\ny = dot(x, x) contract=[1:0]";
    folder.write("wide.rlx", format!("rlx 1\n{product}\noutput y"));
    let start = std::time::Instant::now();
    folder.fails("check wide.rlx --timeout 1s", 1, "by its deadline");
    assert!(start.elapsed().as_secs() < 60);
}

#[test]
fn a_timeout_that_is_not_reached_changes_nothing() {
    let folder = Folder::new();
    let report = folder.stdout("run sums.rlx --input x=x.npy --timeout 1h");
    assert_eq!(report, "y: f32[4] [1.0, 3.0, 6.0, 10.0]\n");
    folder.fails("run sums.rlx --timeout soon", 2, "--timeout");
}

#[cfg(target_os = "linux")]
mod interrupts {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command, ExitStatus};
    use std::time::Duration;

    use super::*;

    fn signal(child: &Child, name: &str) {
        let line = format!("kill -{name} {}", child.id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }

    /// Sends Ctrl-C once `is_ready` holds, unless the child ends first. It starts with the signal's
    /// default action, whatever the test's own is.
    fn interrupt(folder: &Folder, line: &str, is_ready: impl Fn() -> bool) -> ExitStatus {
        let mut command = Command::new("env");
        command.args(["--default-signal=INT", env!("CARGO_BIN_EXE_rlx")]);
        let command = command.args(line.split_whitespace()).current_dir(folder.0.path());
        let mut child = command.spawn().unwrap();
        while !is_ready() {
            if let Some(status) = child.try_wait().unwrap() {
                return status;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        signal(&child, "INT");
        child.wait().unwrap()
    }

    #[test]
    fn ctrl_c_ends_an_endless_loop() {
        let (folder, start) = (endless(), std::time::Instant::now());
        let before = names(&folder);
        let line = "run endless.rlx --input x=x.npy --output out.npz";
        let status = interrupt(&folder, line, || start.elapsed() > Duration::from_millis(500));
        assert_eq!((status.signal(), names(&folder)), (Some(2), before));
    }

    /// Nothing can hold the child in its write, so on a busy machine it may finish before the signal
    /// takes effect. Its file is then whole, and the test tries again.
    #[test]
    fn ctrl_c_removes_an_output_that_is_half_written() {
        let folder = Folder::new();
        let outputs: Vec<String> = (0..64).map(|number| format!("y{number}")).collect();
        let lines: String = outputs.iter().map(|name| format!("{name} = neg(wide)\n")).collect();
        let wide = "wide: f32[262144,4] = broadcast(x) axes=[1]";
        let model = format!("rlx 1\ninput x: f32[4]\n{wide}\n{lines}output {}", outputs.join(", "));
        folder.write("large.rlx", model);
        for _ in 0..20 {
            folder.write("out.npz", "what was there");
            let before = names(&folder);
            let line = "run large.rlx --input x=x.npy --output out.npz";
            let status = interrupt(&folder, line, || names(&folder) != before);
            assert_eq!(names(&folder), before);
            if fs::read(folder.0.path().join("out.npz")).unwrap() == b"what was there" {
                assert_eq!(status.code(), Some(130));
                return;
            }
            assert!(matches!(status.code(), Some(0 | 130)), "{status}");
            assert!(folder.member("out.npz", "y63.npy").len() > 4 << 20);
        }
        panic!("Ctrl-C has never stopped the write");
    }
}
