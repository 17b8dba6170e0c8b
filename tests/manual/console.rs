//! Runs each `console` block in bash, in a folder of its own, and compares what it prints.
#![cfg(unix)]

use std::path::Path;
use std::process::Command;

use crate::assert_none;
use crate::pages::{Block, ROOT, blocks, page};

/// Rounding differs a little between emitters, and 10,000 steps in f32 add it up.
const TOLERANCE: f64 = 1e-3;

const ANYTHING: &str = "...";

/// The script's exit status is the number of its commands that have failed.
const PRELUDE: &str = "exec 2>&1; set -o pipefail; failed=0; trap 'failed=$((failed + 1))' ERR";

/// What is typed, and what is shown.
fn parts(block: &Block) -> (String, Vec<&str>) {
    let (typed, shown): (Vec<_>, _) =
        block.text.lines().partition(|line| line.starts_with("$ ") || line.starts_with("> "));
    let script = Vec::from_iter(typed.iter().map(|line| &line[2..])).join("\n");
    (script.replace("cargo run --", "rlx"), shown)
}

/// What a script prints, and how many of its commands fail.
fn run(script: &str) -> (String, Option<i32>) {
    let folder = tempfile::tempdir().unwrap();
    for name in ["examples", "tests"] {
        std::os::unix::fs::symlink(Path::new(ROOT).join(name), folder.path().join(name)).unwrap();
    }
    let built = Path::new(env!("CARGO_BIN_EXE_rlx")).parent().unwrap();
    let output = Command::new("bash")
        .args(["-c", &format!("{PRELUDE}\n{script}\nexit $failed")])
        .current_dir(&folder)
        // So no worker and no cache of the user's takes part.
        .env_clear()
        .env("PATH", format!("{}:{}", built.display(), std::env::var("PATH").unwrap()))
        .envs(["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, folder.path())))
        .output()
        .unwrap();
    (String::from_utf8(output.stdout).unwrap(), output.status.code())
}

fn fits_pattern(shown: &str, found: &str) -> bool {
    let Some((start, rest)) = shown.split_once(ANYTHING) else { return shown == found };
    found.strip_prefix(start).is_some_and(|found| {
        (0..=found.len()).filter_map(|at| found.get(at..)).any(|end| fits_pattern(rest, end))
    })
}

fn differs_by_rounding(shown: &str, found: &str) -> bool {
    let decimal = |word: &str| word.parse::<f64>().ok().filter(|_| word.contains('.'));
    let is_close = |(a, b): (&str, &str)| {
        a == b || decimal(a).zip(decimal(b)).is_some_and(|(a, b)| (a - b).abs() < TOLERANCE)
    };
    let [shown, found] =
        [shown, found].map(|line| Vec::from_iter(line.split([' ', ',', '[', ']'])));
    shown.len() == found.len() && shown.into_iter().zip(found).all(is_close)
}

fn fits(shown: &[&str], found: &[&str]) -> bool {
    match (shown, found) {
        ([ANYTHING, rest @ ..], _) => (0..=found.len()).any(|at| fits(rest, &found[at..])),
        ([a, shown @ ..], [b, found @ ..]) => {
            (fits_pattern(a, b) || differs_by_rounding(a, b)) && fits(shown, found)
        }
        _ => shown.is_empty() && found.is_empty(),
    }
}

fn problem(block: &Block) -> Option<String> {
    let (script, shown) = parts(block);
    let (printed, failed) = run(&script);
    let errors = shown.iter().filter(|line| line.starts_with("error: ")).count();
    let is_right = failed == Some(errors as i32) && fits(&shown, &Vec::from_iter(printed.lines()));
    (!is_right)
        .then(|| format!("{}: {failed:?} commands fail, and it prints\n{printed}", block.place))
}

#[test]
fn each_session_prints_what_it_shows() {
    assert_none(blocks(&["console"]).into_iter().filter_map(problem));
}

#[test]
fn a_session_that_shows_something_else_is_caught() {
    let is_caught = |text: &str| {
        let (place, kind) = Default::default();
        problem(&Block { place, kind, text: text.into(), last_file: None }).is_some()
    };
    assert!(!is_caught("$ echo a 1.5; echo b c; echo d\na 1.5001\nb ...\n..."));
    for wrong in ["$ echo 1.5\n1.51", "$ echo a b\n... a", "$ echo a", "$ true\na", "$ false\n..."]
    {
        assert!(is_caught(wrong), "{wrong}");
    }
}

#[test]
fn the_pendulums_in_the_readme_agree_with_a_plain_loop() {
    let angles = [3.0, 8.0, 12.0, 16.0].map(|mut speed: f64| {
        let mut angle = 0.0f64;
        for _ in 0..10_000 {
            speed -= 0.001 * (9.81 * angle.sin() + 0.5 * speed);
            angle += 0.001 * speed;
        }
        angle
    });
    let turns = angles.map(|angle| (angle / std::f64::consts::TAU).round() as i32);
    let expected = [format!("angle: f32[4] {angles:?}"), format!("turns: i32[4] {turns:?}")];
    let (_, shown) = parts(&page("README.md").blocks[0]);
    assert!(fits(&shown, &expected.each_ref().map(String::as_str)), "{expected:?}");
}
