//! `.rlx` files as editors save them.

use crate::Folder;

const CLEAN: &str = "rlx 1\n# d\u{e9}j\u{e0} vu\ninput x: f32[4]\ny = add(x, x)\noutput y\n";

#[test]
fn line_ends_tabs_and_byte_order_marks_make_no_difference() {
    let folder = Folder::new();
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n").replace(' ', "\t"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in [CLEAN.as_bytes(), windows.as_bytes(), &utf16] {
        folder.write("twice.rlx", contents);
        let report = folder.stdout("run twice.rlx --input x=x.npy");
        assert_eq!(report, "y: f32[4] [2.0, 4.0, 6.0, 8.0]\n");
    }
}

#[test]
fn a_mistake_is_shown_with_its_line() {
    let folder = Folder::new();
    folder.write("bad.rlx", CLEAN.replace("x, x", "x x").replace('\n', "\r\n"));
    folder.fails(
        "explain bad.rlx",
        1,
        "bad.rlx: line 4: expected `)`, found `x`\n  | y = add(x x)\n",
    );
    let latin1: Vec<u8> = CLEAN.chars().map(|character| character as u8).collect();
    folder.write("bad.rlx", latin1);
    folder.fails("explain bad.rlx", 1, "bad.rlx: line 2: expected text in UTF-8");
}
