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

    /// Sends Ctrl-C once `is_ready` holds. The child starts with the signal's default action,
    /// whatever the test's own is.
    fn interrupt(folder: &Folder, line: &str, is_ready: impl Fn() -> bool) -> ExitStatus {
        let mut command = Command::new("env");
        command.args(["--default-signal=INT", env!("CARGO_BIN_EXE_rlx")]);
        let command = command.args(line.split_whitespace()).current_dir(folder.0.path());
        let mut child = command.spawn().unwrap();
        while !is_ready() {
            assert_eq!(child.try_wait().unwrap(), None);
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

    #[test]
    fn ctrl_c_removes_an_output_that_is_half_written() {
        let folder = Folder::new();
        let outputs: Vec<String> = (0..64).map(|number| format!("y{number}")).collect();
        let lines: String = outputs.iter().map(|name| format!("{name} = neg(wide)\n")).collect();
        let wide = "wide: f32[262144,4] = broadcast(x) axes=[1]";
        let model = format!("rlx 1\ninput x: f32[4]\n{wide}\n{lines}output {}", outputs.join(", "));
        folder.write("large.rlx", model);
        folder.write("out.npz", "what was there");
        let before = names(&folder);
        let line = "run large.rlx --input x=x.npy --output out.npz";
        let status = interrupt(&folder, line, || names(&folder) != before);
        assert_eq!((status.code(), names(&folder)), (Some(130), before));
        assert_eq!(fs::read(folder.0.path().join("out.npz")).unwrap(), b"what was there");
    }
}
