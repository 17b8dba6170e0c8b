//! Merges a GPU thread's accesses to neighbouring elements, where they are known to be aligned.
//!
//!     a = x[2i];  b = x[2i + 1]    =>    v = x[2i..2i + 2];  a = extract v, 0;  b = extract v, 1

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Access, Array, Binary, Block, Expr, Kernel, Scalar, Stmt, Type, Val};

impl Kernel {
    /// Takes scalar code with no lane regions, and merges its accesses to arguments and to shared
    /// scratch. The result is in vector form, but its only vectors are these:
    ///
    /// - a `Load`, which only `Extract` reads;
    /// - a `Pack`, which only a `Store` reads;
    /// - the `Splat` of a scalar bool, as the mask of such a load or store.
    ///
    /// Such an access covers 2, 4, 8 or 16 bytes, and its address is a multiple of that size.
    #[must_use]
    pub fn with_wide_accesses(mut self) -> Kernel {
        let mut body = std::mem::take(&mut self.body);
        Widener { kernel: &mut self, zeros: FxHashMap::default() }.block(&mut body);
        Kernel { body, ..self }
    }
}

/// Accesses that differ only in their offsets, and that may move past each other.
struct Group {
    access: Access,
    is_store: bool,
    /// By offset, the position of the statement, and the value that it loads or stores.
    members: BTreeMap<i64, (usize, Val)>,
}

struct Widener<'k> {
    kernel: &'k mut Kernel,
    /// How many of an integer's lowest bits are known to be 0.
    zeros: FxHashMap<Val, u32>,
}

impl Widener<'_> {
    fn block(&mut self, block: &mut Block) {
        for stmt in &mut block.stmts {
            match stmt {
                Stmt::Let(value, expr) => _ = self.zeros.insert(*value, self.zeros_of(expr)),
                Stmt::For { body, .. } => self.block(body),
                Stmt::While { test: first, body: second, .. }
                | Stmt::If { then_block: first, else_block: second, .. } => {
                    self.block(first);
                    self.block(second);
                }
                Stmt::Store(..)
                | Stmt::Prefetch(..)
                | Stmt::Barrier
                | Stmt::Poll
                | Stmt::Lanes(_) => {}
            }
        }
        let groups = groups(self.kernel, &block.stmts);
        let mut stmts: Vec<Vec<Stmt>> = block.stmts.drain(..).map(|stmt| vec![stmt]).collect();
        groups.iter().for_each(|group| self.merge(group, &mut stmts));
        block.stmts = stmts.into_iter().flatten().collect();
    }

    fn zeros(&self, value: Val) -> u32 {
        self.zeros.get(&value).copied().unwrap_or(0)
    }

    fn zeros_of(&self, expr: &Expr) -> u32 {
        match *expr {
            Expr::Const(bits) => bits.trailing_zeros(),
            Expr::Binary(Binary::Mul, a, b) => (self.zeros(a) + self.zeros(b)).min(u64::BITS),
            Expr::Binary(Binary::Add | Binary::Sub | Binary::Min | Binary::Max, a, b) => {
                self.zeros(a).min(self.zeros(b))
            }
            _ => 0,
        }
    }

    /// The most elements that one access may cover, if its offset is a multiple of that.
    fn widest(&self, access: &Access) -> i64 {
        if matches!(access.array, Array::Scratch(position) if !self.kernel.scratch[position].shared)
        {
            return 1;
        }
        let most = Kernel::GPU_ALIGNMENT / self.kernel.dtype(access.array).size();
        let terms = access.index.terms.iter();
        let zeros = terms.map(|&(value, stride)| self.zeros(value) + stride.trailing_zeros());
        1 << zeros.fold(most.ilog2(), u32::min)
    }

    fn merge(&mut self, group: &Group, stmts: &mut [Vec<Stmt>]) {
        let mut next = i64::MIN;
        for &offset in group.members.keys() {
            if offset < next {
                continue;
            }
            let mut width = self.widest(&group.access);
            let run =
                |width: i64| group.members.range(offset..offset + width).map(|entry| *entry.1);
            while offset % width != 0 || run(width).count() < width as usize {
                width /= 2;
            }
            next = offset + width;
            if width > 1 {
                self.replace(group, offset, &run(width).collect::<Vec<_>>(), stmts);
            }
        }
    }

    /// A load takes the place of the first of its run, and a store that of the last.
    fn replace(
        &mut self,
        group: &Group,
        offset: i64,
        run: &[(usize, Val)],
        stmts: &mut [Vec<Stmt>],
    ) {
        let (positions, values): (Vec<usize>, Vec<Val>) = run.iter().copied().unzip();
        let ty = Type { lanes: run.len(), ..self.kernel.ty(values[0]) };
        let mut merged = Vec::new();
        let mut define = |expr: Expr, ty: Type| {
            self.kernel.types.push(ty);
            let value = Val(self.kernel.types.len() as u32 - 1);
            merged.push(Stmt::Let(value, expr));
            value
        };
        let mut access = group.access.clone();
        access.index.offset = offset;
        access.mask = access.mask.map(|mask| define(Expr::Splat(mask), ty.with(Scalar::Bool)));
        let position = if group.is_store {
            let vector = define(Expr::Pack(values), ty);
            merged.push(Stmt::Store(access, vector));
            positions.iter().max()
        } else {
            let vector = define(Expr::Load(access), ty);
            let extract = |(lane, value)| Stmt::Let(value, Expr::Extract(vector, lane));
            merged.extend(values.into_iter().enumerate().map(extract));
            positions.iter().min()
        };
        positions.iter().for_each(|&position| stmts[position].clear());
        stmts[*position.expect("a run is not empty")] = merged;
    }
}

/// The groups of one block's own accesses.
fn groups(kernel: &Kernel, stmts: &[Stmt]) -> Vec<Group> {
    let mut all: Vec<Group> = Vec::new();
    // For each array, the positions in `all` of the groups that may still grow.
    let mut open: FxHashMap<Array, FxHashMap<Access, usize>> = FxHashMap::default();
    for (position, stmt) in stmts.iter().enumerate() {
        let (access, value, is_store) = match stmt {
            Stmt::Let(value, Expr::Load(access)) => (access, *value, false),
            Stmt::Store(access, value) => (access, *value, true),
            Stmt::Let(..) | Stmt::Prefetch(..) => continue,
            _ => {
                open.clear();
                continue;
            }
        };
        // A word of bytes is wide already, and overlaps its neighbours.
        if kernel.is_word(access.array, kernel.ty(value).scalar) {
            open.remove(&access.array);
            continue;
        }
        let (mut key, offset) = (access.clone(), access.index.offset);
        key.index.offset = 0;
        let growing = open.entry(access.array).or_default();
        // Loads pass loads. A store passes only the stores of its own group, to other elements.
        let passes = |&number: &usize| {
            let other = &all[number];
            let is_apart = || other.access == key && !other.members.contains_key(&offset);
            other.is_store == is_store && (!is_store || is_apart())
        };
        if !growing.values().next().is_none_or(passes) {
            growing.clear();
        }
        let number = *growing.entry(key).or_insert_with_key(|key| {
            all.push(Group { access: key.clone(), is_store, members: BTreeMap::new() });
            all.len() - 1
        });
        all[number].members.entry(offset).or_insert((position, value));
    }
    all
}
