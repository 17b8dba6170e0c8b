//! Finds the repository's files, and reads every Markdown page among them.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Every file and folder, from the root, but for builds, caches and Python's environments.
pub static PATHS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let (mut paths, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(Path::new(ROOT).join(&folder)).unwrap().map(Result::unwrap) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_made = ["target", "__pycache__"].contains(&&*name)
                || (name.starts_with('.') && name != ".ci")
                || entry.path().join("pyvenv.cfg").exists();
            if !is_made {
                folders.extend(entry.path().is_dir().then(|| format!("{folder}{name}/")));
                paths.push(format!("{folder}{name}"));
            }
        }
    }
    paths.sort();
    paths
});

pub static PAGES: LazyLock<Vec<Page>> = LazyLock::new(|| {
    PATHS.iter().filter(|path| path.ends_with(".md")).map(|path| Page::read(path)).collect()
});

#[derive(Default)]
pub struct Page {
    pub path: &'static str,
    /// Those of its headings, as GitHub makes them.
    pub anchors: Vec<String>,
    /// Where its links and images lead.
    pub links: Vec<String>,
    /// Its inline code.
    pub spans: Vec<String>,
    /// For each row of a table, the inline code in each cell.
    pub rows: Vec<Vec<Vec<String>>>,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// Its page and line.
    pub place: String,
    /// What follows its opening fence.
    pub kind: String,
    pub text: String,
    /// The file that was last named before it.
    pub last_file: Option<String>,
}

pub fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(Path::new(ROOT).join(path)).unwrap()).into_owned()
}

pub fn is_file(path: &str) -> bool {
    Path::new(ROOT).join(path).is_file()
}

pub fn page(path: &str) -> &'static Page {
    PAGES.iter().find(|page| page.path == path).unwrap()
}

/// The blocks of these kinds, of which there have to be some.
pub fn blocks(kinds: &[&str]) -> Vec<&'static Block> {
    let all = PAGES.iter().flat_map(|page| &page.blocks);
    let found = Vec::from_iter(all.filter(|block| kinds.contains(&&*block.kind)));
    assert!(!found.is_empty(), "no block is one of {kinds:?}");
    found
}

/// Its runs of letters, digits and these other characters.
pub fn words<'a>(text: &'a str, others: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(|c: char| !c.is_alphanumeric() && !others.contains(c)).filter(|w| !w.is_empty())
}

impl Page {
    fn read(path: &'static str) -> Page {
        let (source, mut page) = (read(path), Page { path, ..Page::default() });
        // What has been read since the start of the latest heading or block, and of the latest cell.
        let (mut text, mut first_span) = (String::new(), 0);
        for (event, range) in Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Text(part) => text.push_str(&part),
                Event::Code(span) => {
                    text.push_str(&span);
                    page.spans.push(span.to_string());
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => {
                    let anchor = String::from_iter(words(&text, " _-"));
                    page.anchors.push(anchor.to_lowercase().replace(' ', "-"));
                }
                Event::Start(Tag::TableHead | Tag::TableRow) => page.rows.push(Vec::new()),
                Event::Start(Tag::TableCell) => first_span = page.spans.len(),
                Event::End(TagEnd::TableCell) => {
                    page.rows.last_mut().unwrap().push(page.spans[first_span..].to_vec());
                }
                Event::Start(Tag::CodeBlock(fence)) => {
                    text.clear();
                    page.blocks.push(Block {
                        place: format!("{path}:{}", source[..range.start].lines().count() + 1),
                        kind: match fence {
                            CodeBlockKind::Fenced(kind) => kind.to_string(),
                            CodeBlockKind::Indented => String::new(),
                        },
                        text: String::new(),
                        last_file: page.spans.iter().rfind(|span| is_file(span)).cloned(),
                    });
                }
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.last_mut().unwrap().text = std::mem::take(&mut text);
                }
                _ => {}
            }
        }
        page
    }
}
