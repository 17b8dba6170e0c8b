//! Links, paths and the names of code lead to something that exists.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::assert_none;
use crate::pages::{PAGES, PATHS, Page, ROOT, blocks, is_file, page, read, words};

/// The pages about the code, whose inline code names nothing of a user's.
const ABOUT_THE_CODE: [&str; 2] = ["ARCHITECTURE.md", "CONTRIBUTING.md"];

fn real(path: impl AsRef<Path>) -> Option<PathBuf> {
    Path::new(ROOT).join(path).canonicalize().ok()
}

/// The file that a link leads to, and the anchor in it.
fn follow<'a>(from: &Page, link: &'a str) -> (Option<PathBuf>, &'a str) {
    match link.split_once('#').unwrap_or((link, "")) {
        ("", anchor) => (real(from.path), anchor),
        (file, anchor) => (real(Path::new(from.path).with_file_name(file)), anchor),
    }
}

fn leads_somewhere(from: &Page, link: &str) -> bool {
    let (file, anchor) = follow(from, link);
    let has_it = |to: &Page| to.anchors.iter().any(|own| own == anchor) && real(to.path) == file;
    link.starts_with("https://")
        || (file.is_some() && (anchor.is_empty() || PAGES.iter().any(has_it)))
}

#[test]
fn links_and_anchors_resolve() {
    assert_none(PAGES.iter().flat_map(|page| {
        let broken = page.links.iter().filter(|link| !leads_somewhere(page, link));
        broken.map(|link| format!("{}: {link} leads nowhere", page.path))
    }));
    let readme = page("README.md");
    assert!(
        ["docs/none.md", "docs/loops.md#none", "#scan"].iter().all(|l| !leads_somewhere(readme, l))
    );
}

#[test]
fn the_index_has_every_page() {
    let (readme, source) = (page("README.md"), read("README.md"));
    let index = source.split_once("\n## The manual\n").unwrap().1;
    let listed = readme.links.iter().filter(|link| index.contains(&format!("]({link})")));
    let listed = Vec::from_iter(listed.map(|link| follow(readme, link).0));
    let pages = PAGES.iter().map(|page| page.path).filter(|path| path.starts_with("docs/"));
    let missing = pages.filter(|path| !listed.contains(&real(path)));
    assert_none(missing.map(|path| format!("{path} is not in the README's index")));
}

/// A path counts if it starts at one of the root's folders. In the pages about the code, so does the
/// end of a path, such as `lower/prices.rs`.
#[test]
fn paths_exist() {
    let exists = |path: &str| PATHS.iter().any(|own| own == path);
    let mut problems = Vec::new();
    for page in PAGES.iter() {
        let shell = page.blocks.iter().filter(|block| block.kind.starts_with("sh"));
        let texts = page.spans.iter().chain(shell.map(|block| &block.text));
        for path in texts.flat_map(|text| words(text, "/._-")) {
            let Some((first, _)) = path.split_once('/') else { continue };
            let is_checked = ABOUT_THE_CODE.contains(&page.path) && first != "target";
            let path = path.trim_end_matches('/');
            let is_there = match exists(first) {
                true => exists(path),
                false => !is_checked || PATHS.iter().any(|own| own.ends_with(&format!("/{path}"))),
            };
            problems.extend((!is_there).then(|| format!("{}: there is no {path}", page.path)));
        }
    }
    assert_none(problems);
}

#[test]
fn cargo_targets_exist() {
    let manifests = PATHS.iter().filter(|path| path.ends_with("Cargo.toml")).map(|path| read(path));
    let manifests = String::from_iter(manifests);
    let exists = |folder: &str, name: &str| {
        let ends = [format!("{folder}/{name}"), format!("{folder}/{name}.rs")];
        manifests.contains(&format!("name = \"{name}\""))
            || PATHS.iter().any(|path| ends.iter().any(|end| path.ends_with(end)))
    };
    let shell = blocks(&["sh", "sh no_run"]).into_iter().flat_map(|block| block.text.lines());
    let spans = PAGES.iter().flat_map(|page| &page.spans).map(String::as_str);
    let mut problems = Vec::new();
    for command in shell.chain(spans).filter(|line| line.contains("cargo ")) {
        for pair in Vec::from_iter(command.split_whitespace()).windows(2) {
            let folder = match pair[0] {
                "--test" => "tests",
                "--example" => "examples",
                "--bin" => "bin",
                "-p" => ".",
                _ => continue,
            };
            problems
                .extend((!exists(folder, pair[1])).then(|| format!("{command}: no {}", pair[1])));
        }
    }
    assert_none(problems);
}

#[test]
fn names_in_the_pages_about_the_code_are_in_the_code() {
    let is_source = |path: &&String| [".rs", ".py", ".toml"].iter().any(|end| path.ends_with(end));
    let sources = PATHS.iter().filter(is_source).map(|path| read(path));
    let sources = String::from_iter(sources.chain([PATHS.join(" ")]));
    let known = HashSet::<&str>::from_iter(words(&sources, "_"));
    assert_none(ABOUT_THE_CODE.into_iter().flat_map(|path| {
        let names = page(path).spans.iter().filter(|span| !span.contains([' ', '=']));
        let unknown = names.flat_map(|span| words(span, "_")).filter(|name| !known.contains(name));
        unknown.map(move |name| format!("{path}: no source has `{name}`"))
    }));
}

#[test]
fn each_step_of_a_walk_through_is_in_its_file() {
    let steps = page("CONTRIBUTING.md").rows.iter().filter_map(|row| match &row[..] {
        [files, names, _] if files.len() == 1 && is_file(&files[0]) => Some((&files[0], names)),
        _ => None,
    });
    let steps = Vec::from_iter(steps);
    assert!(!steps.is_empty());
    assert_none(steps.into_iter().flat_map(|(file, names)| {
        let source = read(file);
        let missing =
            names.iter().filter(move |name| words(&source, "_").all(|word| word != *name));
        missing.map(move |name| format!("CONTRIBUTING.md: {file} has no `{name}`"))
    }));
}
