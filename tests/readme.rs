//! The README's example does what the README shows. Its Rust program is a doctest of the library.

use std::process::Command;

const README: &str = include_str!("../README.md");

/// Rounding differs a little between emitters, and 10,000 steps in f32 add it up.
const TOLERANCE: f64 = 1e-3;

/// The lines of the first code block in this language.
fn block(language: &str) -> Vec<&'static str> {
    let lines = README.lines().skip_while(|line| line.strip_prefix("```") != Some(language));
    lines.skip(1).take_while(|&line| line != "```").collect()
}

/// The numbers in lines such as `y: f32[2] [1.0, 2.0]`.
fn numbers<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<f64> {
    let lists = lines.into_iter().map(|line| line.split_once(" [").unwrap().1);
    let words = lists.flat_map(|list| list.trim_end_matches(']').split(", "));
    words.map(|word| word.parse().unwrap()).collect()
}

fn run_first_command() -> Vec<f64> {
    let arguments = block("sh")[0].strip_prefix("cargo run -- ").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_rlx"));
    command.args(arguments.split_whitespace()).current_dir(env!("CARGO_MANIFEST_DIR"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    numbers(String::from_utf8(output.stdout).unwrap().lines())
}

fn assert_close(found: &[f64], expected: &[f64]) {
    let is_close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < TOLERANCE);
    assert!(found.len() == expected.len() && is_close, "expected {expected:?}, found {found:?}");
}

#[test]
fn the_first_command_prints_what_the_readme_shows() {
    assert_close(&run_first_command(), &numbers(block("text")));
}

#[test]
fn the_pendulums_agree_with_a_plain_loop() {
    let angles = [3.0, 8.0, 12.0, 16.0].map(|mut speed: f64| {
        let mut angle = 0.0f64;
        for _ in 0..10_000 {
            speed -= 0.001 * (9.81 * angle.sin() + 0.5 * speed);
            angle += 0.001 * speed;
        }
        angle
    });
    let turns = angles.map(|angle| (angle / std::f64::consts::TAU).round());
    assert_close(&run_first_command(), &[angles, turns].concat());
}

#[test]
fn the_rust_program_is_under_twenty_lines() {
    assert!((1..20).contains(&block("rust").len()));
}
