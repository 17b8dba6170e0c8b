//! The target for the text form.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx::{BinaryOp, CompareOp, DType, Graph, ReduceOp, UnaryOp};

use crate::{EDGES, Reached, pick, pipeline};

/// A longer seed would spend the fuzzer's time on one input.
const MAX_SEED_BYTES: usize = 1200;

const RANDOM_SEEDS: u64 = 400;

/// The ops whose result's type has to be stated.
const TYPED_OPS: [&str; 7] =
    ["constant", "iota", "convert", "bitcast", "broadcast", "reshape", "dynamic_slice"];

/// Reads, prints, compiles and runs a text.
pub fn check(bytes: &[u8]) -> Reached {
    let Ok(graph) = String::from_utf8_lossy(bytes).parse::<Graph>() else {
        return Reached::Refusal;
    };
    assert!(graph.to_string().parse().as_ref() == Ok(&graph), "it does not read back:\n{graph}");
    pipeline::check(graph, Vec::new(), &mut SmallRng::seed_from_u64(bytes.len() as u64))
}

/// The short cases of the table and of the random graphs.
pub fn seeds() -> Vec<String> {
    let random = (0..RANDOM_SEEDS).map(rlx_testing::random_case);
    let cases = rlx_testing::table().into_iter().chain(random);
    let texts = cases.map(|case| case.graph.to_string().lines().map(untyped).collect::<String>());
    texts.filter(|text| text.len() <= MAX_SEED_BYTES).collect()
}

/// A line without the types that can be inferred, which would refuse most mutations.
fn untyped(line: &str) -> String {
    let is_typed = |application: &str| TYPED_OPS.iter().any(|op| application.starts_with(op));
    match line.split_once(" = ") {
        Some((results, application)) if !is_typed(application) => {
            let labels = results.split(", ").filter_map(|result| result.split(':').next());
            format!("{} = {application}\n", labels.collect::<Vec<_>>().join(", ").trim_start())
        }
        _ => format!("{}\n", line.trim_start()),
    }
}

/// Replaces one word, or all that equal it, by another of its kind.
pub fn mutate(text: &str, rng: &mut SmallRng) -> String {
    let in_word = |c: char| c.is_alphanumeric() || "_.%-".contains(c);
    let words: Vec<&str> = text.split(|c| !in_word(c)).collect();
    // The first two are the header's.
    let positions: Vec<usize> = (2..words.len()).filter(|&at| !words[at].is_empty()).collect();
    if positions.is_empty() {
        return text.into();
    }
    let (chosen, is_everywhere) = (pick(&positions, rng), rng.random_ratio(1, 2));
    let replacement = another(words[chosen], &words[..chosen], rng);
    let mut separators = text.chars().filter(|&c| !in_word(c));
    let mut mutated = String::new();
    for (position, &word) in words.iter().enumerate() {
        let is_replaced =
            position == chosen || (is_everywhere && position >= 2 && word == words[chosen]);
        mutated += if is_replaced { &replacement } else { word };
        mutated.extend(separators.next());
    }
    mutated
}

fn another(word: &str, earlier: &[&str], rng: &mut SmallRng) -> String {
    if word.parse::<i64>().is_ok() {
        return pick(&EDGES, rng).to_string();
    }
    if word.parse::<f64>().is_ok() {
        return pick(&["0", "-0.0", "1", "-1", "2", "0.5", "inf", "-inf", "nan"], rng).into();
    }
    let labels: Vec<&str> = earlier.iter().copied().filter(|word| word.starts_with('%')).collect();
    let kinds: [&[&str]; 7] = [
        &DType::ALL.map(DType::name),
        &ReduceOp::ALL.map(ReduceOp::name),
        &UnaryOp::ALL.map(UnaryOp::name),
        &BinaryOp::ALL.map(BinaryOp::name),
        &CompareOp::ALL.map(CompareOp::name),
        &["forward", "reverse"],
        &["true", "false"],
    ];
    let fitting: Vec<&[&str]> = kinds.into_iter().filter(|kind| kind.contains(&word)).collect();
    let kind = match (&fitting[..], &labels[..]) {
        ([], []) => earlier,
        ([], labels) => labels,
        (fitting, _) => pick(fitting, rng),
    };
    pick(kind, rng).into()
}
