//! Arrays as people save them, and files that only claim to be arrays.

use std::fs;
use std::io::{Cursor, Write};

use rlx::{DType, TensorType};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::{Folder, floats, npy, npy_with};

const SUMS: &str = "y: f32[4] [1.0, 3.0, 6.0, 10.0]\n";

/// A compressed archive with one member and 64-bit sizes.
fn npz(name: &str, contents: &[u8]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    archive.start_file(name, options.large_file(true)).unwrap();
    archive.write_all(contents).unwrap();
    archive.finish().unwrap().into_inner()
}

/// A file with one array, `x`, of four elements.
fn safetensors(dtype: &str, data: &[u8]) -> Vec<u8> {
    let end = data.len();
    let header = format!(r#"{{"x":{{"dtype":"{dtype}","shape":[4],"data_offsets":[0,{end}]}}}}"#);
    let header = format!("{header:<0$}", header.len().next_multiple_of(8));
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn every_type_and_shape_survives_a_round_trip() {
    let folder = Folder::new();
    let codes =
        ["|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8", "<f2", "<V2", "<f4", "<f8"];
    let shapes: [(&[usize], &str); 3] = [(&[], "()"), (&[0, 2], "(0, 2)"), (&[3], "(3,)")];
    for ((dtype, code), (shape, tuple)) in
        DType::ALL.into_iter().zip(codes).zip(shapes.iter().cycle())
    {
        let ty = TensorType::new(dtype, *shape);
        let data = vec![1; ty.bytes()];
        folder.write_identity("x", ty);
        folder.write("x.npy", npy(&format!("'{code}'"), tuple, &data));
        assert_eq!(folder.stdout("run same.rlx --input x=x.npy --output out.npz"), "");
        let stored = folder.member("out.npz", "x.npy");
        let mut rest = &stored[..];
        let header = npyz::NpyHeader::from_reader(&mut rest).unwrap();
        assert!(header.dtype().descr().contains(&code[1..]), "{code}");
        assert!(header.shape().iter().map(|&extent| extent as usize).eq(shape.iter().copied()));
        assert_eq!(rest, data, "{code}");
    }
}

#[test]
fn fortran_order_and_big_endian_are_converted() {
    let folder = Folder::new();
    folder.write_identity("x", TensorType::new(DType::I16, [2, 3]));
    let data: Vec<u8> = [1_i16, 4, 2, 5, 3, -6].iter().flat_map(|n| n.to_be_bytes()).collect();
    folder
        .write("x.npy", npy_with("'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)", &data));
    assert_eq!(
        folder.stdout("run same.rlx --input x=x.npy"),
        "x: i16[2,3] [[1, 2, 3], [4, 5, -6]]\n"
    );
    folder.write_identity("x", TensorType::new(DType::U8, [2, 1, 2, 2]));
    let header = "'descr': '|u1', 'fortran_order': True, 'shape': (2, 1, 2, 2)";
    folder.write("x.npy", npy_with(header, &[0, 4, 2, 6, 1, 5, 3, 7]));
    folder.stdout("run same.rlx --input x=x.npy --output out.npz");
    assert!(folder.member("out.npz", "x.npy").ends_with(&[0, 1, 2, 3, 4, 5, 6, 7]));
}

#[test]
fn a_compressed_zip64_archive_may_have_slashes_in_its_names() {
    let folder = Folder::new();
    folder.write_identity("/layer/x", TensorType::new(DType::U8, [2]));
    folder.write("in.npz", npz("/layer/x.npy", &npy("'|u1'", "(2,)", &[7, 9])));
    folder.stdout("run same.rlx --inputs in.npz --output out.npz");
    assert!(folder.member("out.npz", "/layer/x.npy").ends_with(&[7, 9]));
}

#[test]
fn a_wrong_input_is_named_with_what_was_expected_and_found() {
    let folder = Folder::new();
    folder.write("short.npy", npy("'<f4'", "(3,)", &[0; 12]));
    folder.fails("run sums.rlx", 1, "input \"x\": it is missing: expected f32[4]");
    folder.fails("run sums.rlx --input x=short.npy", 1, "\"x\": expected f32[4], found f32[3]");
    folder.fails("run sums.rlx --input z=x.npy", 1, "input \"z\": the model has no such input");
    folder.fails("run sums.rlx --input x=x.npy --input x=x.npy", 1, "supplied twice");
}

#[test]
fn a_file_that_is_not_a_plain_array_is_refused() {
    let folder = Folder::new();
    let refusals = [
        (npy("'|O'", "(4,)", b"pickle"), "it holds pickled Python objects"),
        (npy("'<c8'", "(4,)", &[0; 32]), "found complex numbers of type '<c8'"),
        (npy("'<U1'", "(4,)", &[0; 16]), "found strings of type '<U1'"),
        (b"\x80\x04\x95".to_vec(), "it holds pickled Python objects"),
        (npy("'<f4'", "(4,)", &[0; 17]), "expected one array, found more bytes"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}\n".to_vec(), "its header is damaged"),
        (npy("[('a', '<f4')]", "(4,)", &[0; 16]), "expected an array of numbers or bools"),
        (npy("'<f4'", "(4,)", &[0; 15]), "it is truncated: f32[4] needs 16 bytes"),
        (npy("'<f4'", "(4294967296, 4294967296)", &[]), "f32[4294967296,4294967296] is too large"),
        (npy("'<f4'", "(4,)", &[])[..40].to_vec(), "its header is damaged"),
        (Vec::new(), "expected an array in NumPy's .npy format"),
    ];
    for (contents, message) in refusals {
        folder.write("bad.npy", contents);
        folder.fails("run sums.rlx --input x=bad.npy", 1, message);
        folder.fails("run sums.rlx --input x=bad.npy", 1, "bad.npy: input \"x\": ");
    }
    folder.fails("run sums.rlx --inputs sums.rlx", 1, "sums.rlx: expected an .npz archive");
    folder.fails("run sums.rlx --inputs absent.npz", 1, "absent.npz: ");
}

#[test]
fn an_array_of_another_type_is_converted_if_its_values_survive() {
    let folder = Folder::new();
    let doubles = |last: f64| [1.0, 2.0, 3.0 + 1e-12, last].map(f64::to_be_bytes).concat();
    folder.write("x.npy", npy("'>f8'", "(4,)", &doubles(4.0)));
    assert_eq!(folder.stdout("run sums.rlx --input x=x.npy"), SUMS);
    folder.write("in.npz", npz("x.npy", &npy("'|u1'", "(4,)", &[1, 2, 3, 4])));
    assert_eq!(folder.stdout("run sums.rlx --inputs in.npz"), SUMS);

    folder.write("x.npy", npy("'>f8'", "(4,)", &doubles(1e300)));
    let message = "input \"x\": expected numbers that f32 can hold, found 1e300 at [3] of f64[4]";
    folder.fails("run sums.rlx --input x=x.npy", 1, message);
}

#[test]
fn safetensors_are_read_and_written() {
    let folder = Folder::new();
    let halves = [1.0, 2.0, 3.0, 4.0].map(|x| rlx::bf16::from_f32(x).to_le_bytes()).concat();
    let stored = safetensors("BF16", &halves);
    folder.write("in.safetensors", &stored);
    assert_eq!(folder.stdout("run sums.rlx --inputs in.safetensors"), SUMS);
    folder.write_identity("x", TensorType::new(DType::BF16, [4]));
    folder.stdout("run same.rlx --inputs in.safetensors --output out.safetensors");
    assert_eq!(fs::read(folder.0.path().join("out.safetensors")).unwrap(), stored);

    folder.write("in.safetensors", &stored[..stored.len() - 1]);
    folder.fails("run sums.rlx --inputs in.safetensors", 1, "in.safetensors: it is truncated");
    folder.write("in.safetensors", safetensors("F8_E4M3", &[0; 4]));
    folder.fails("run sums.rlx --inputs in.safetensors", 1, "found the type F8_E4M3");
}

#[test]
fn an_archive_that_was_saved_the_wrong_way_gets_help() {
    let folder = Folder::new();
    folder.write("in.npz", npz("arr_0.npy", &npy("'<f4'", "(4,)", &floats(&[0.0; 4]))));
    folder.fails("run sums.rlx --inputs in.npz", 1, "it needs [\"x\"]\n  help: name each array");
    folder.write("in.pt", npz("in/data.pkl", b"\x80\x02"));
    folder.fails("run sums.rlx --inputs in.pt", 1, "in.pt: it is a pickle from torch.save");
}

/// No machine has room for these arrays, so any attempt to allocate would give another message.
#[test]
fn a_header_is_checked_before_memory_is_set_aside() {
    let folder = Folder::new();
    let huge = npy("'|u1'", "(1099511627776,)", &[]);
    folder.write("x.npy", &huge);
    folder.fails("run sums.rlx --input x=x.npy", 1, "expected f32[4], found u8[1099511627776]");
    folder.write_identity("x", TensorType::new(DType::U8, [1 << 40]));
    folder.fails("run same.rlx --input x=x.npy", 1, "it is truncated");

    let mut archive = npz("x.npy", &huge);
    folder.write("in.npz", &archive);
    folder.fails("run same.rlx --inputs in.npz", 1, "it is truncated");
    let true_size = (huge.len() as u64).to_le_bytes();
    while let Some(offset) = archive.windows(8).position(|bytes| bytes == true_size) {
        archive[offset + 5] = 1;
    }
    folder.write("in.npz", &archive);
    folder.fails("run same.rlx --inputs in.npz", 1, "it claims 1099511627904 bytes");
}

#[cfg(unix)]
#[test]
fn a_private_file_that_is_replaced_stays_private() {
    use std::os::unix::fs::PermissionsExt;

    let folder = Folder::new();
    folder.write("out.npz", "");
    let path = folder.0.path().join("out.npz");
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    folder.stdout("run sums.rlx --input x=x.npy --output out.npz");
    assert_eq!(std::fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
}
