//! Resampling, transposed convolution, and the pools.

use rlx_ir::{Op, Tensor};

use super::models::*;

fn reals(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

#[test]
fn resize_blends_by_each_mapping() {
    let x = floats(&[2], &[4, 16]);
    let cases = [
        ("half_pixel", [4, 7, 13, 16]),
        ("align_corners", [4, 8, 12, 16]),
        ("asymmetric", [4, 10, 16, 16]),
    ];
    for (mapping, expected) in cases {
        let resize = node("y = Resize x _ _ sizes").string("mode", "linear");
        let y = apply(resize.string("coordinate_transformation_mode", mapping), &[&x, &ints(&[4])]);
        assert_close(&y[0], &[4], &expected.map(f64::from));
    }
}

#[test]
fn antialiasing_widens_the_filter() {
    let resize = node("y = Resize x _ _ sizes").string("mode", "linear").int("antialias", 1);
    let y = apply(resize, &[&floats(&[4], &[0, 8, 16, 80]), &ints(&[2])]);
    assert_close(&y[0], &[2], &[5.0, 47.0]);
}

#[test]
fn repeating_pixels_is_a_view_and_a_scale_is_an_f32() {
    let resize = |x, scale| try_node(19, node("y = Resize x _ s"), &[&x, &reals(&[1], &[scale])]);
    let doubled = resize(counting(&[2]), 2.0).unwrap();
    assert_eq!(doubled.outputs, [floats(&[4], &[1, 1, 2, 2])]);
    assert!(!doubled.has(|op| matches!(op, Op::Gather { .. })));
    assert_eq!(resize(counting(&[10]), 0.7).unwrap().outputs[0].shape(), [7]);
    assert_refused(resize(counting(&[2]), 1e30), &["a table of at most"]);
    assert_refused(resize(counting(&[2]), f32::NAN), &["positive scales"]);
}

#[test]
fn a_grid_reads_zeros_edges_or_mirrors_outside() {
    let (x, grid) = (floats(&[1, 1, 3], &[2, 4, 8]), reals(&[1, 3, 1], &[0.5, -1.5, 4.0]));
    for (mode, expected) in [("zeros", [6, 1, 0]), ("border", [6, 2, 8]), ("reflection", [6, 3, 4])]
    {
        let sample = node("y = GridSample x grid").int("align_corners", 1);
        let y = apply(sample.string("padding_mode", mode), &[&x, &grid]);
        assert_eq!(y, [floats(&[1, 1, 3], &expected)], "{mode}");
    }
}

#[test]
fn an_affine_grid_names_the_last_axis_first() {
    let theta = floats(&[1, 2, 3], &[2, 0, 10, 0, 4, 20]);
    let grid = apply(node("y = AffineGrid theta size"), &[&theta, &ints(&[1, 1, 1, 2])]);
    assert_eq!(grid, [floats(&[1, 1, 2, 2], &[9, 20, 11, 20])]);
}

#[test]
fn a_box_far_larger_than_the_image_takes_no_longer() {
    let boxes = reals(&[2, 4], &[0.0, 0.0, 2.0, 2.0, -1e5, -1e5, 1e5, 1e5]);
    let y =
        apply(node("y = RoiAlign x boxes i"), &[&counting(&[1, 1, 2, 2]), &boxes, &ints(&[0, 0])]);
    // Sixteen samples count, at -1 to 2 along each axis.
    assert_close(&y[0], &[2, 1, 1, 1], &[2.5, 16.0 * 2.5 / 4e10]);
}

#[test]
fn a_bin_that_misses_the_image_is_zero() {
    let pool = node("y = MaxRoiPool x boxes").ints("pooled_shape", &[1, 2]);
    let y = apply(pool, &[&counting(&[1, 1, 2, 2]), &floats(&[1, 5], &[0, 0, 0, 3, 0])]);
    assert_eq!(y, [floats(&[1, 1, 1, 2], &[2, 0])]);
}

#[test]
fn offsets_move_the_taps_of_a_convolution() {
    let (x, offsets) = (floats(&[1, 1, 2], &[2, 4]), reals(&[1, 2, 1], &[0.5, 0.25]));
    let y =
        apply(node("y = DeformConv x w offsets"), &[&x, &floats(&[1, 1, 2], &[10, 1]), &offsets]);
    assert_eq!(y, [floats(&[1, 1, 1], &[33])]);
}

#[test]
fn a_transposed_convolution_adds_overlapping_windows() {
    let (x, weights) = (floats(&[1, 1, 2], &[1, 10]), counting(&[1, 1, 3]));
    let transposed = |stride| node("y = ConvTranspose x w").ints("strides", &[stride]);
    let cases: [(_, &[i32]); 4] = [
        (transposed(1), &[1, 12, 23, 30]),
        (transposed(2), &[1, 2, 13, 20, 30]),
        (transposed(2).ints("dilations", &[2]), &[1, 0, 12, 0, 23, 0, 30]),
        (transposed(2).ints("pads", &[1, 0]).ints("output_padding", &[1]), &[2, 13, 20, 30, 0]),
    ];
    for (node, expected) in cases {
        assert_eq!(apply(node, &[&x, &weights]), [floats(&[1, 1, expected.len()], expected)]);
    }
    let image = apply(node("y = Col2Im x i k"), &[&counting(&[1, 2, 2]), &ints(&[3]), &ints(&[2])]);
    assert_eq!(image, [floats(&[1, 1, 3], &[1, 5, 4])]);
}

#[test]
fn unpooling_puts_the_first_greatest_elements_back() {
    let x = floats(&[1, 2, 4], &[5, 5, 1, 2, -3, -1, 7, 0]);
    let pool = |line| node(line).ints("kernel_shape", &[2]).ints("strides", &[2]);
    let pooled = apply(pool("y i = MaxPool x"), &[&x]);
    assert_eq!(pooled[1].to_i64(), [0, 3, 5, 6]);
    let restored = apply(pool("x = MaxUnpool y i"), &[&pooled[0], &pooled[1]]);
    assert_eq!(restored, [floats(&[1, 2, 4], &[5, 0, 0, 2, 0, -1, 7, 0])]);
    let norms = apply(pool("y = LpPool x"), &[&floats(&[1, 1, 4], &[3, -4, 0, 0])]);
    assert_eq!(norms, [floats(&[1, 1, 2], &[5, 0])]);
}

#[test]
fn depth_and_space_trade_places_in_both_orders() {
    let x = counting(&[1, 8, 1, 1]);
    for (mode, expected) in [("DCR", [1, 3, 5, 7, 2, 4, 6, 8]), ("CRD", [1, 2, 3, 4, 5, 6, 7, 8])] {
        let moved = |line, x| apply(node(line).int("blocksize", 2).string("mode", mode), &[x]);
        let image = floats(&[1, 2, 2, 2], &expected);
        assert_eq!(moved("y = DepthToSpace x", &x)[0], image);
        assert_eq!(moved("y = SpaceToDepth x", &image)[0], x);
    }
}

#[test]
fn cropping_and_padding_leave_the_odd_element_at_the_end() {
    let y = apply(node("y = CenterCropPad x shape"), &[&counting(&[4, 1]), &ints(&[1, 4])]);
    assert_eq!(y, [floats(&[1, 4], &[0, 2, 0, 0])]);
}
