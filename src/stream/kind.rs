//! What one compiled step takes, and whether given inputs are that.

use rlx_ir::{Name, Tensor, TensorType};

use super::View;

/// The inputs of a step by name, as tensors or as views.
pub(super) trait Inputs {
    fn count(&self) -> usize;

    fn at(&self, position: usize) -> (&str, View<'_>);

    /// It looks at `likely` first.
    #[inline]
    fn find(&self, name: &str, likely: usize) -> Option<View<'_>> {
        let positions = (likely..self.count()).chain(0..likely.min(self.count()));
        positions.map(|position| self.at(position)).find(|input| input.0 == name).map(|i| i.1)
    }
}

impl<'a, I: Copy + Into<View<'a>>> Inputs for [(&'a str, I)] {
    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn at(&self, position: usize) -> (&str, View<'_>) {
        (self[position].0, self[position].1.into())
    }
}

/// The contents of the input that holds the length of some bytes, and how many of those there are.
#[derive(Clone, Copy)]
pub(super) struct Length(pub [u8; 16], pub usize);

/// The program of a kind is fed the lengths, and then the inputs in `given`.
pub(super) struct Kind {
    /// One that takes bytes of any length has no type.
    pub given: Vec<(Name, Option<TensorType>)>,
    /// The values that shaped the graph, by their position among the fed inputs, and in the state.
    pub pinned: Vec<(usize, Tensor)>,
    pub pinned_state: Vec<(usize, Tensor)>,
    /// Whether [`Stream::step_if_brief`](super::Stream::step_if_brief) takes it.
    pub is_brief: bool,
    pub last_used: u64,
}

impl Kind {
    /// Whether it is right for these inputs, if the state has the pinned values.
    #[inline]
    pub fn suits(&self, inputs: &(impl Inputs + ?Sized), lengths: &[Length]) -> bool {
        let is_given = |(likely, (name, ty)): (usize, &(Name, Option<TensorType>))| {
            inputs.find(name, likely).is_some_and(|view| ty.as_ref().is_none_or(|ty| view.is(ty)))
        };
        let has_value = |(position, value): &(usize, Tensor)| {
            let rest = value.bytes().strip_prefix(self.feed(inputs, lengths, *position));
            rest.is_some_and(|rest| rest.iter().all(|&byte| byte == 0))
        };
        inputs.count() == self.given.len()
            && self.given.iter().enumerate().all(is_given)
            && self.pinned.iter().all(has_value)
    }

    /// The bytes of one fed input, from inputs that it suits.
    #[inline]
    pub fn feed<'a>(
        &self,
        inputs: &'a (impl Inputs + ?Sized),
        lengths: &'a [Length],
        position: usize,
    ) -> &'a [u8] {
        if let Some(Length(contents, bytes)) = lengths.get(position) {
            return &contents[..*bytes];
        }
        let given = position - lengths.len();
        inputs.find(&self.given[given].0, given).expect("the kind suits the inputs").bytes
    }
}
