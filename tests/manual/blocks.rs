//! No block escapes the tests, and those that cannot run are checked as far as they can be.

use std::collections::HashSet;
use std::process::Command;

use crate::assert_none;
use crate::pages::{Block, PAGES, blocks, page, read, words};

/// The subcommand and the options, if a line of shell calls the command.
fn call_of_rlx(line: &str) -> Option<(&str, Vec<&str>)> {
    let mut words = line.split(" #").next()?.split_whitespace();
    words.find(|word| *word == "rlx" || word.ends_with("/rlx"))?;
    let subcommand = words.next().filter(|word| subcommands().iter().any(|own| own == word))?;
    Some((subcommand, words.filter(|word| word.starts_with("--")).collect()))
}

fn help(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_rlx")).args(arguments).arg("-h").output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

fn subcommands() -> Vec<String> {
    let help = help(&[]);
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = Vec::from_iter(lines.map_while(|line| Some(words(line, "").next()?.to_string())));
    assert!(names.iter().any(|name| name == "run"), "{help}");
    names.into_iter().filter(|name| name != "help").collect()
}

/// Why no test would look at a block, if none would.
fn escape(page: &str, block: &Block) -> Option<&'static str> {
    let mut lines = block.text.lines();
    match &*block.kind {
        "rust" => (!read("src/manual.rs").contains(&format!("include_str!(\"../{page}\")")))
            .then_some("its page is not named in src/manual.rs"),
        "python triton" | "python ray" => {
            let is_only_one = blocks(&[&block.kind]).len() == 1 && page == "docs/workers.md";
            (!is_only_one).then_some("tests/workers runs one such block, from docs/workers.md")
        }
        "sh" => lines
            .any(|line| call_of_rlx(line).is_some())
            .then_some("it calls rlx, so make it `console`, or `sh no_run` if it cannot run"),
        "text" => lines.any(|line| line.starts_with("$ ")).then_some("make it `console`"),
        "console" | "json" | "python" | "rlx" | "rust ignore" | "sh no_run" => None,
        _ => Some("CONTRIBUTING.md lists the kinds of block"),
    }
}

#[test]
fn every_block_is_of_a_kind_that_is_tested() {
    assert_none(PAGES.iter().flat_map(|page| {
        page.blocks.iter().filter_map(|block| {
            let reason = escape(page.path, block)?;
            Some(format!("{}: `{}` is not tested: {reason}", block.place, block.kind))
        })
    }));
}

#[test]
fn graphs_and_json_parse() {
    assert_none(blocks(&["rlx", "json"]).into_iter().filter_map(|block| {
        let problem = match &*block.kind {
            "rlx" => block.text.parse::<rlx::Graph>().err()?.to_string(),
            _ => block.text.parse::<serde_json::Value>().err()?.to_string(),
        };
        Some(format!("{}: {problem}", block.place))
    }));
}

#[test]
fn excerpts_are_from_the_file_that_is_named_before_them() {
    let unindented = |text: &str| Vec::from_iter(text.lines().map(str::trim)).join("\n");
    assert_none(blocks(&["rust ignore"]).into_iter().filter_map(|block| {
        let file = block.last_file.as_deref();
        let is_there = |file| unindented(&read(file)).contains(&unindented(&block.text));
        (!file.is_some_and(is_there)).then(|| format!("{}: it is not in {file:?}", block.place))
    }));
}

#[test]
fn commands_that_are_not_run_have_real_options() {
    let mut problems = Vec::new();
    for block in blocks(&["sh no_run"]) {
        for (subcommand, options) in block.text.replace("\\\n", " ").lines().filter_map(call_of_rlx)
        {
            let help = help(&[subcommand]);
            let unknown = options.iter().filter(|&&own| words(&help, "-").all(|word| word != own));
            problems.extend(unknown.map(|own| format!("{}: there is no {own}", block.place)));
        }
    }
    assert_none(problems);
}

#[test]
fn every_option_of_the_command_is_described() {
    let manual = String::from_iter(PAGES.iter().map(|page| read(page.path)));
    let known = HashSet::<&str>::from_iter(words(&manual, "-").chain(["--help"]));
    assert_none(subcommands().iter().flat_map(|subcommand| {
        let help = help(&[subcommand]);
        let missing =
            words(&help, "-").filter(|word| word.starts_with("--") && !known.contains(word));
        Vec::from_iter(missing.map(|option| format!("no page has rlx {subcommand} {option}")))
    }));
}

#[test]
fn the_rust_program_in_the_readme_is_under_twenty_lines() {
    let program = page("README.md").blocks.iter().find(|block| block.kind == "rust").unwrap();
    assert!(program.text.lines().count() < 20);
}
