//! What every device has to get right about hashing. The suite `gpus` runs these too.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx::{Builder, Compiler, DType, Graph, Program, ScanOutputs, Tensor, TensorType, Value};
use rlx_hash::{Algorithm, Function};

type Case = fn(&Compiler);

pub const CASES: [(&str, Case); 8] = [
    ("hashes_give_the_known_answers", known_answers),
    ("equal_messages_match_the_reference", equal_messages),
    ("ragged_messages_match_the_reference", ragged_messages),
    ("bad_offsets_are_clamped", bad_offsets),
    ("overlapping_messages_are_hashed_apart", wild_offsets),
    ("empty_batches_and_digests_are_empty", empty_batches),
    ("a_hash_chain_is_a_scan", hash_chain),
    ("a_merkle_root_is_right", merkle_root),
];

/// The digests of `abc`: NIST's examples for FIPS 202, and the Keccak team's.
const ABC: [&str; 7] = [
    "5881092dd818bf5cf8a3ddb793fbcba74097d5c526a6d35f97b83351940f2cc8",
    "483366601360a8771c6863080cc4114d8db44530f8f1e1ee4f94ea37e78b5739",
    "e642824c3f8cf24ad09234ee7d3c766fc9a3a5168d0c94ad73b46fdf",
    "3a985da74fe225b2045c172d6bd390bd855f086e3e9d525b46bfe24511431532",
    "ec01498288516fc926459f58e2c6ad8df9b473cb0fc08c2596da7cf0e49be4b298d88cea927ac7f539f1edf228376d25",
    "b751850b1a57168a5693cd924b6b096e08f621827444f70d884f5d0240d2712e\
     10e116e9192af3c91a7ec57647e3934057340b4cf408d5a56592f8274eec53f0",
    "4e03657aea45a94fc7d47ba826c8d667c0d1e6e33a64a036ec44f58fa12d6c45",
];

fn shake256(length: usize) -> Function {
    Function::new(Algorithm::Shake256, length).unwrap()
}

/// Seeded by the shape.
fn random_bytes(shape: &[usize]) -> Tensor {
    let mut tensor = Tensor::zeros(TensorType::new(DType::U8, shape)).unwrap();
    SmallRng::seed_from_u64(tensor.bytes().len() as u64).fill(tensor.bytes_mut());
    tensor
}

pub fn graph_of(
    inputs: &[TensorType],
    body: impl FnOnce(&mut Builder, &[Value]) -> Value,
) -> Graph {
    let mut b = Builder::new();
    let input = |(n, ty): (usize, &TensorType)| b.input(&format!("x{n}"), ty.clone()).unwrap();
    let values: Vec<Value> = inputs.iter().enumerate().map(input).collect();
    let result = body(&mut b, &values);
    b.finish([("y", result)]).unwrap()
}

fn compile(
    compiler: &Compiler,
    inputs: &[Tensor],
    body: impl FnOnce(&mut Builder, &[Value]) -> Value,
) -> Program {
    let types = Vec::from_iter(inputs.iter().map(|input| input.ty().clone()));
    compiler.compile(&graph_of(&types, body)).unwrap()
}

/// The digests of equal messages, or of bytes and offsets, which a kernel has to have made.
fn digests(compiler: &Compiler, function: Function, inputs: &[Tensor]) -> Vec<u8> {
    let program = compile(compiler, inputs, |b, x| match *x {
        [bytes, offsets] => function.hash_ragged(b, bytes, offsets).unwrap(),
        _ => function.hash(b, x[0]).unwrap(),
    });
    assert_eq!(program.resident(inputs).unwrap().run().unwrap().host_ops, 0, "{function:?}");
    program.run(inputs).unwrap()[0].bytes().to_vec()
}

fn expected<'a>(function: Function, messages: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    messages.into_iter().flat_map(|message| function.digest(message)).collect()
}

fn known_answers(compiler: &Compiler) {
    for (algorithm, answer) in Algorithm::ALL.into_iter().zip(ABC) {
        let found = digests(compiler, algorithm.into(), &[Tensor::new([3], b"abc").unwrap()]);
        assert_eq!(const_hex::encode(found), answer, "{algorithm}");
        assert_eq!(const_hex::encode(Function::from(algorithm).digest(b"abc")), answer);
    }
}

/// Each shape is a kernel of its own, so every rate is left to the ragged case.
fn equal_messages(compiler: &Compiler) {
    let rate = Algorithm::Shake256.rate();
    let cases = [
        (shake256(32), 0),
        (shake256(rate + 1), rate - 1),
        (shake256(rate), rate),
        (shake256(5), rate + 1),
        (Function::new(Algorithm::Shake128, 512).unwrap(), 1024),
        (Algorithm::Sha3_224.into(), 3 * 144 + 13),
    ];
    for (function, size) in cases {
        // A large batch gets an unrolled permutation.
        let count = if size == rate { 700 } else { 19 };
        let messages = random_bytes(&[count, size]);
        let rows = (0..count).map(|row| &messages.bytes()[row * size..][..size]);
        let expected = expected(function, rows);
        assert!(digests(compiler, function, &[messages]) == expected, "{function:?} of {size}");
    }
}

fn ragged_messages(compiler: &Compiler) {
    let mut rng = SmallRng::seed_from_u64(0);
    for algorithm in Algorithm::ALL {
        let rate = algorithm.rate();
        let length =
            algorithm.fixed_length().unwrap_or(if rate == 136 { 32 } else { 2 * rate + 3 });
        let function = Function::new(algorithm, length).unwrap();
        let mut sizes = vec![0, rate - 1, rate, rate + 1, 2 * rate - 1, 2 * rate, 9 * rate + 5];
        let others = if algorithm == Algorithm::Shake256 { 1500 } else { 30 };
        sizes.extend((0..others).map(|_| rng.random_range(0..3 * rate)));
        sizes.extend((0..10).rev());
        let mut offsets = vec![0];
        sizes.iter().for_each(|size| offsets.push(offsets[offsets.len() - 1] + size));
        let bytes = random_bytes(&[offsets[sizes.len()]]);
        let expected =
            expected(function, offsets.windows(2).map(|at| &bytes.bytes()[at[0]..at[1]]));
        let offsets = Vec::from_iter(offsets.into_iter().map(|offset| offset as u32));
        let inputs = [bytes, Tensor::new([offsets.len()], &offsets).unwrap()];
        assert!(digests(compiler, function, &inputs) == expected, "{algorithm}");
    }
}

fn bad_offsets(compiler: &Compiler) {
    let function = shake256(32);
    let wide = [-5, 2, 1, (1 << 32) + 1, i64::MIN, i64::MAX, i64::MAX, 0];
    let narrow = wide.map(|offset| offset.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
    let (wide, narrow) = (Tensor::new([8], &wide).unwrap(), Tensor::new([8], &narrow).unwrap());
    for (size, offsets) in [(301, wide), (3, narrow)] {
        let bytes = random_bytes(&[size]);
        let ranges = [0..2, 0..0, 1..size, 0..0, 0..size, 0..0, 0..0];
        let expected = expected(function, ranges.map(|range| &bytes.bytes()[range]));
        let inputs = [bytes, offsets];
        let graph = graph_of(&inputs.each_ref().map(|input| input.ty().clone()), |b, x| {
            function.hash_ragged(b, x[0], x[1]).unwrap()
        });
        assert!(compiler.compile(&graph).unwrap().run(&inputs).unwrap()[0].bytes() == expected);
        assert!(rlx::interpret(&graph, &inputs).unwrap()[0].bytes() == expected);
    }
}

/// Enough messages for each lane of a CPU to take a run of them.
fn wild_offsets(compiler: &Compiler) {
    let mut rng = SmallRng::seed_from_u64(1);
    let (function, size) = (shake256(21), 20_000);
    let offsets = (0..204).map(|n: i32| 100 * n + rng.random_range(-400..400));
    let inputs = [random_bytes(&[size]), Tensor::new([204], &Vec::from_iter(offsets)).unwrap()];
    let ends = inputs[1].to_i64().into_iter().map(|end| end.clamp(0, size as i64) as usize);
    let ends = Vec::from_iter(ends);
    let messages = ends.windows(2).map(|at| inputs[0].bytes().get(at[0]..at[1]).unwrap_or(&[]));
    assert!(digests(compiler, function, &inputs) == expected(function, messages));
}

fn empty_batches(compiler: &Compiler) {
    assert_eq!(digests(compiler, shake256(32), &[random_bytes(&[0, 7])]), [0u8; 0]);
    assert_eq!(digests(compiler, shake256(0), &[random_bytes(&[2, 7])]), [0u8; 0]);
    let no_bytes = [random_bytes(&[0]), Tensor::new([3], &[0u32; 3]).unwrap()];
    assert_eq!(digests(compiler, shake256(4), &no_bytes), [0x46, 0xb9, 0xdd, 0x2b].repeat(2));
}

/// Each link is the hash of the last link and the next record, for three chains at once.
fn hash_chain(compiler: &Compiler) {
    let (function, steps, chains) = (shake256(32), 20, 3);
    let inputs = [random_bytes(&[chains, 32]), random_bytes(&[steps, chains, 11])];
    let program = compile(compiler, &inputs, |b, x| {
        let scan = b.scan(&x[..1], &x[1..], |b, link, record| {
            let joined = b.concat(&[link[0], record[0]], 1)?;
            let link = function.hash(b, joined)?;
            Ok(ScanOutputs { carries: vec![link], per_step: vec![link] })
        });
        scan.unwrap().per_step[0]
    });
    let mut links = inputs[0].bytes().to_vec();
    for (position, record) in inputs[1].bytes().chunks(11).enumerate() {
        links.extend(function.digest(&[&links[32 * position..][..32], record].concat()));
    }
    assert!(program.run(&inputs).unwrap()[0].bytes() == &links[32 * chains..]);
}

fn merkle_root(compiler: &Compiler) {
    let (function, depth) = (Function::from(Algorithm::Sha3_256), 4);
    let leaves = [random_bytes(&[1 << depth, 100])];
    let program = compile(compiler, &leaves, |b, x| {
        let hashes = function.hash(b, x[0]).unwrap();
        (0..depth).rev().fold(hashes, |level, height| {
            let pairs = b.reshape(level, &[1 << height, 64]).unwrap();
            function.hash(b, pairs).unwrap()
        })
    });
    let hashes = expected(function, leaves[0].bytes().chunks(100));
    let root = (0..depth).fold(hashes, |level, _| expected(function, level.chunks(64)));
    assert_eq!(program.run(&leaves).unwrap()[0].bytes(), root);
}
