//! `large_graphs NODES FOLDER` writes each large graph as an `.rlx` file, for `benches/scaling.py`.

use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    let [nodes, folder] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: large_graphs NODES FOLDER".into());
    };
    for shape in rlx_testing::LARGE_GRAPHS {
        let path = Path::new(folder).join(shape.name).with_extension("rlx");
        std::fs::write(path, shape.text(nodes.parse()?))?;
    }
    Ok(())
}
