//! The written cases that every device and emitter runs.

mod carries;
mod cells;
mod draft;
mod elementwise;
mod gradients;
mod indexing;
mod layout;
mod nesting;
mod products;
mod recurrences;
mod reductions;
mod teams;
mod updated_carries;

use rlx_ir::DType::{self, *};
use rlx_ir::Result;

use crate::Case;
use draft::Draft;
pub(crate) use draft::scale;

/// Extents that leave a tail after any vector width.
const AWKWARD_SIZES: [usize; 6] = [1, 3, 17, 33, 67, 130];

/// The types that share a case. The 64-bit ones are apart, because some devices lack them.
const FAMILIES: [(&str, &[DType]); 5] = [
    ("f32", &[F32]),
    ("half", &[F16, BF16]),
    ("f64", &[F64]),
    ("int", &[Bool, I8, I16, I32, U8, U16, U32]),
    ("int64", &[I64, U64]),
];

/// Every op in every type that it takes, edge values, and loops of many shapes.
///
/// A case that covers several types ends in the name of their family: `f32`, `half`, `f64`, `int`
/// (bool included) or `int64`. Only the cases named `subnormals_*` depend on subnormal numbers.
pub fn table() -> Vec<Case> {
    let mut table = Table { cases: Vec::new() };
    elementwise::add_cases(&mut table);
    layout::add_cases(&mut table);
    indexing::add_cases(&mut table);
    reductions::add_cases(&mut table);
    products::add_cases(&mut table);
    teams::add_cases(&mut table);
    carries::add_cases(&mut table);
    updated_carries::add_cases(&mut table);
    nesting::add_cases(&mut table);
    recurrences::add_cases(&mut table);
    cells::add_cases(&mut table);
    gradients::add_cases(&mut table);
    table.cases
}

struct Table {
    cases: Vec<Case>,
}

impl Table {
    fn add(&mut self, name: &str, write: impl FnOnce(&mut Draft) -> Result<()>) {
        let mut draft = Draft::new();
        let case = write(&mut draft).and_then(|()| draft.into_case(name));
        self.cases.push(case.unwrap_or_else(|error| panic!("case {name} is ill-formed: {error}")));
    }

    /// One case for each family that has a type that is `wanted`.
    fn add_for_types(
        &mut self,
        name: &str,
        wanted: fn(DType) -> bool,
        write: impl Fn(&mut Draft, DType) -> Result<()>,
    ) {
        for (family, dtypes) in FAMILIES {
            let dtypes: Vec<DType> =
                dtypes.iter().copied().filter(|&dtype| wanted(dtype)).collect();
            if !dtypes.is_empty() {
                let write_all =
                    |d: &mut Draft| dtypes.iter().try_for_each(|&dtype| write(d, dtype));
                self.add(&format!("{name}_{family}"), write_all);
            }
        }
    }
}

fn any_type(_: DType) -> bool {
    true
}

fn numeric(dtype: DType) -> bool {
    dtype != Bool
}
