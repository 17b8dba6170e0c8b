//! The table of supported ops. Adding an op takes one entry here and one function in its group.

mod activation;
mod attention;
mod attributes;
mod axes;
mod constant;
mod control;
mod custom;
mod einsum;
mod elementwise;
mod experts;
mod image;
mod indexing;
mod layout;
mod loss;
mod normalization;
mod numbers;
mod optional;
mod pad;
mod product;
mod quantized;
mod random;
mod ranking;
mod recurrent;
mod reduction;
mod runtime;
mod sampling;
mod selection;
mod sequence;
mod signal;
mod slice;
mod suppression;
mod window;

use std::sync::Arc;

use rlx_functions::{elementary, linalg};
use rlx_ir::custom::CustomOp;
use rlx_ir::{BinaryOp, Builder, CompareOp, ReduceOp, UnaryOp, Value};

use crate::Result;
use crate::import::{Call, Item};
use Rule::{Binary, Compare, Function, Items, Many, One, Unary};
use numbers::Numbers;

/// How a node becomes primitives.
#[derive(Clone, Debug)]
pub enum Rule {
    /// One primitive of the same meaning.
    Unary(UnaryOp),
    /// As `Unary`, with broadcasting.
    Binary(BinaryOp),
    /// As `Binary`.
    Compare(CompareOp),
    /// One builder function of the same meaning.
    Function(fn(&mut Builder, Value) -> rlx_ir::Result<Value>),
    /// A function that builds the node's one result.
    One(fn(&mut Builder, &mut Call) -> Result<Value>),
    /// A function that builds all of the node's results.
    Many(fn(&mut Builder, &mut Call) -> Result<Vec<Value>>),
    /// As `Many`, where a result may be a sequence.
    Items(fn(&mut Builder, &mut Call) -> Result<Vec<Item>>),
    /// An op that the user has registered.
    Custom(Arc<CustomOp>),
}

impl Rule {
    /// Adds the node's primitives, and gives its results.
    pub fn apply(&self, b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
        let result = match *self {
            Unary(op) => b.unary(op, call.input(0)?)?,
            Binary(op) => b.binary(op, call.input(0)?, call.input(1)?)?,
            Compare(op) => b.compare(op, call.input(0)?, call.input(1)?)?,
            Function(build) => build(b, call.input(0)?)?,
            One(build) => build(b, call)?,
            Many(build) => return Ok(build(b, call)?.into_iter().map(Item::Tensor).collect()),
            Items(build) => return build(b, call),
            Rule::Custom(ref op) => {
                return Ok(custom::apply(op, b, call)?.into_iter().map(Item::Tensor).collect());
            }
        };
        Ok(vec![Item::Tensor(result)])
    }
}

/// The rule for an op type, which follows its domain and a dot unless that is the default one.
pub fn rule(op: &str) -> Option<Rule> {
    RULES.iter().find(|(name, _)| *name == op).map(|(_, rule)| rule.clone())
}

/// Every supported op, by name.
pub const RULES: &[(&str, Rule)] = &[
    ("Abs", One(|b, call| b.magnitude(call.input(0)?))),
    ("Acos", Function(elementary::acos)),
    ("Acosh", Function(elementary::acosh)),
    ("Add", Binary(BinaryOp::Add)),
    ("AffineGrid", One(sampling::grid::affine)),
    ("And", Binary(BinaryOp::And)),
    ("ArgMax", One(|b, call| reduction::index_of(b, call, Builder::argmax))),
    ("ArgMin", One(|b, call| reduction::index_of(b, call, Builder::argmin))),
    ("Asin", Function(elementary::asin)),
    ("Asinh", Function(elementary::asinh)),
    ("Atan", Function(elementary::atan)),
    ("Atanh", Function(elementary::atanh)),
    ("Attention", Many(attention::attention)),
    ("AveragePool", One(window::pool::average_pool)),
    ("BatchNormalization", Many(normalization::batch)),
    ("Bernoulli", One(random::bernoulli)),
    ("BitCast", One(elementwise::bit_cast)),
    ("BitShift", One(elementwise::bit_shift)),
    ("BitwiseAnd", Binary(BinaryOp::And)),
    ("BitwiseNot", Unary(UnaryOp::Not)),
    ("BitwiseOr", Binary(BinaryOp::Or)),
    ("BitwiseXor", Binary(BinaryOp::Xor)),
    ("BlackmanWindow", One(signal::tables::blackman)),
    ("Cast", Items(elementwise::cast)),
    ("CastLike", One(elementwise::cast_like)),
    ("CausalConvWithState", Many(attention::cache::causal_convolution)),
    ("Ceil", Unary(UnaryOp::Ceil)),
    ("Celu", One(activation::celu)),
    ("CenterCropPad", One(image::center_crop_pad)),
    ("Clip", One(elementwise::clip)),
    ("Col2Im", One(window::transposed::col2im)),
    ("Compress", One(selection::compress)),
    ("Concat", One(layout::concat)),
    ("ConcatFromSequence", One(sequence::concat)),
    ("Constant", Items(constant::constant)),
    ("ConstantOfShape", One(constant::constant_of_shape)),
    ("Conv", One(window::convolution::conv)),
    ("ConvInteger", One(quantized::products::conv_integer)),
    ("ConvTranspose", One(window::transposed::conv_transpose)),
    ("Cos", Unary(UnaryOp::Cos)),
    ("Cosh", Function(elementary::cosh)),
    ("CumProd", One(|b, call| reduction::cumulative(b, call, ReduceOp::Product))),
    ("CumSum", One(|b, call| reduction::cumulative(b, call, ReduceOp::Sum))),
    ("DeformConv", One(sampling::deformable::convolution)),
    ("DepthToSpace", One(image::depth_to_space)),
    ("DequantizeLinear", One(quantized::dequantize_linear)),
    ("DequantizePacked", One(quantized::blocks::dequantize)),
    ("Det", Function(linalg::determinant)),
    ("DFT", One(signal::dft)),
    ("Div", Binary(BinaryOp::Div)),
    ("Dropout", Many(random::dropout)),
    ("DynamicQuantizeLinear", Many(quantized::dynamic_quantize_linear)),
    ("Einsum", One(einsum::einsum)),
    ("Elu", One(activation::by_op_type)),
    ("Equal", Compare(CompareOp::Eq)),
    ("Erf", Unary(UnaryOp::Erf)),
    ("Exp", Unary(UnaryOp::Exp)),
    ("Expand", One(layout::expand)),
    ("Expm1", Unary(UnaryOp::Expm1)),
    ("EyeLike", One(constant::eye_like)),
    ("Flatten", One(layout::flatten)),
    ("Floor", Unary(UnaryOp::Floor)),
    ("Gather", One(indexing::gather)),
    ("GatherElements", One(indexing::gather_elements)),
    ("GatherND", One(indexing::gather_nd)),
    ("GeGLU", One(activation::geglu)),
    ("Gelu", One(activation::gelu)),
    ("Gemm", One(product::gemm)),
    ("GlobalAveragePool", One(window::pool::global_average_pool)),
    ("GlobalLpPool", One(window::pool::global_lp_pool)),
    ("GlobalMaxPool", One(window::pool::global_max_pool)),
    ("Greater", Compare(CompareOp::Gt)),
    ("GreaterOrEqual", Compare(CompareOp::Ge)),
    ("GridSample", One(sampling::grid::sample)),
    ("GroupedMatMul", One(experts::grouped_matmul)),
    ("GroupNormalization", One(normalization::group)),
    ("GRU", Many(recurrent::gru)),
    ("HammingWindow", One(signal::tables::hamming)),
    ("HannWindow", One(signal::tables::hann)),
    ("Hardmax", One(normalization::hardmax)),
    ("HardSigmoid", One(activation::by_op_type)),
    ("HardSwish", One(activation::hard_swish)),
    ("Identity", Items(|_, call| Ok(vec![call.item(0)?]))),
    ("If", Items(control::branch)),
    ("InstanceNormalization", One(normalization::instance)),
    ("IsInf", One(elementwise::is_inf)),
    ("IsNaN", One(elementwise::is_nan)),
    ("LayerNormalization", Many(normalization::layer)),
    ("LeakyRelu", One(activation::by_op_type)),
    ("Less", Compare(CompareOp::Lt)),
    ("LessOrEqual", Compare(CompareOp::Le)),
    ("LinearAttention", Many(attention::linear::attention)),
    ("Log", Unary(UnaryOp::Log)),
    ("Log1p", Unary(UnaryOp::Log1p)),
    ("LogCumSumExp", One(reduction::log_cumulative_sum_exp)),
    ("LogSoftmax", One(normalization::log_softmax)),
    ("Loop", Items(control::repeat)),
    ("LpNormalization", One(normalization::by_norm)),
    ("LpPool", One(window::pool::lp_pool)),
    ("LRN", One(normalization::local_response)),
    ("LSTM", Many(recurrent::lstm)),
    ("MatMul", One(product::matmul)),
    ("MatMulInteger", One(quantized::products::matmul_integer)),
    ("Max", One(|b, call| elementwise::variadic(b, call, BinaryOp::Max))),
    ("MaxPool", Many(window::pool::max_pool)),
    ("MaxRoiPool", One(sampling::regions::max_pool)),
    ("MaxUnpool", One(window::pool::max_unpool)),
    ("Mean", One(elementwise::mean)),
    ("MeanVarianceNormalization", One(normalization::mean_variance)),
    ("MelWeightMatrix", One(signal::tables::mel_weights)),
    ("Min", One(|b, call| elementwise::variadic(b, call, BinaryOp::Min))),
    ("Mish", One(activation::mish)),
    ("Mod", One(elementwise::modulo)),
    ("Mul", Binary(BinaryOp::Mul)),
    ("Multinomial", One(random::multinomial)),
    ("Neg", Unary(UnaryOp::Neg)),
    ("NegativeLogLikelihoodLoss", One(loss::negative_log_likelihood)),
    ("NonMaxSuppression", One(suppression::non_max_suppression)),
    ("NonZero", One(selection::non_zero)),
    ("Not", Unary(UnaryOp::Not)),
    ("OneHot", One(indexing::one_hot)),
    ("Optional", Items(optional::construct)),
    ("OptionalGetElement", Items(optional::get_element)),
    ("OptionalHasElement", One(optional::has_element)),
    ("Or", Binary(BinaryOp::Or)),
    ("Pack", One(quantized::packing::pack)),
    ("Pad", One(pad::pad)),
    ("Pow", One(elementwise::pow)),
    ("PRelu", One(activation::prelu)),
    ("QLinearConv", One(quantized::products::linear_conv)),
    ("QLinearMatMul", One(quantized::products::linear_matmul)),
    ("QuantizeLinear", Items(quantized::quantize_linear)),
    ("RandomNormal", One(random::normal)),
    ("RandomNormalLike", One(random::normal)),
    ("RandomUniform", One(random::uniform)),
    ("RandomUniformLike", One(random::uniform)),
    ("Range", One(constant::range)),
    ("Reciprocal", One(elementwise::reciprocal)),
    ("ReduceL1", One(reduction::l1)),
    ("ReduceL2", One(reduction::l2)),
    ("ReduceLogSum", One(reduction::log_sum)),
    ("ReduceLogSumExp", One(reduction::log_sum_exp)),
    ("ReduceMax", One(|b, call| reduction::plain(b, call, ReduceOp::Max))),
    ("ReduceMean", One(reduction::mean)),
    ("ReduceMin", One(|b, call| reduction::plain(b, call, ReduceOp::Min))),
    ("ReduceProd", One(|b, call| reduction::plain(b, call, ReduceOp::Product))),
    ("ReduceSum", One(|b, call| reduction::plain(b, call, ReduceOp::Sum))),
    ("ReduceSumSquare", One(reduction::sum_square)),
    ("Relu", One(activation::by_op_type)),
    ("Reshape", One(layout::reshape)),
    ("Resize", One(sampling::resize::resize)),
    ("ReverseSequence", One(indexing::reverse_sequence)),
    ("RMSNormalization", One(normalization::root_mean_square)),
    ("RNN", Many(recurrent::rnn)),
    ("RoiAlign", One(sampling::regions::align)),
    ("RotaryEmbedding", One(attention::rotary::embedding)),
    ("Round", Unary(UnaryOp::Round)),
    ("Scan", Many(control::scan)),
    ("Scatter", One(indexing::scatter_elements)),
    ("ScatterElements", One(indexing::scatter_elements)),
    ("ScatterND", One(indexing::scatter_nd)),
    ("Selu", One(activation::selu)),
    ("SequenceAt", One(sequence::at)),
    ("SequenceConstruct", Items(sequence::construct)),
    ("SequenceEmpty", Items(sequence::empty)),
    ("SequenceErase", Items(sequence::erase)),
    ("SequenceInsert", Items(sequence::insert)),
    ("SequenceLength", One(sequence::length)),
    ("SequenceMap", Items(sequence::map)),
    ("Shape", One(constant::shape)),
    ("Shrink", One(activation::shrink)),
    ("Sigmoid", Unary(UnaryOp::Logistic)),
    ("Sign", Unary(UnaryOp::Sign)),
    ("SimplifiedLayerNormalization", One(normalization::root_mean_square)),
    ("Sin", Unary(UnaryOp::Sin)),
    ("Sinh", Function(elementary::sinh)),
    ("Size", One(constant::size)),
    ("Slice", One(slice::slice)),
    ("Softmax", One(normalization::softmax)),
    ("SoftmaxCrossEntropyLoss", Many(loss::softmax_cross_entropy)),
    ("Softplus", One(activation::by_op_type)),
    ("Softsign", One(activation::by_op_type)),
    ("SpaceToDepth", One(image::space_to_depth)),
    ("Split", Many(layout::split)),
    ("SplitToSequence", Items(sequence::split)),
    ("Sqrt", Unary(UnaryOp::Sqrt)),
    ("Squeeze", One(layout::squeeze)),
    ("STFT", One(signal::stft)),
    ("Sub", Binary(BinaryOp::Sub)),
    ("Sum", One(|b, call| elementwise::variadic(b, call, BinaryOp::Add))),
    ("SwiGLU", One(activation::swiglu)),
    ("Swish", One(activation::swish)),
    ("Tan", Function(elementary::tan)),
    ("Tanh", Unary(UnaryOp::Tanh)),
    ("TensorScatter", One(attention::cache::tensor_scatter)),
    ("ThresholdedRelu", One(activation::by_op_type)),
    ("Tile", One(layout::tile)),
    ("TopK", Many(ranking::top_k)),
    ("Transpose", One(layout::transpose)),
    ("Trilu", One(indexing::trilu)),
    ("Unique", Many(selection::unique)),
    ("Unpack", One(quantized::packing::unpack)),
    ("Unsqueeze", One(layout::unsqueeze)),
    ("Upsample", One(sampling::resize::resize)),
    ("Where", One(elementwise::select)),
    ("Xor", Binary(BinaryOp::Xor)),
    ("ai.onnx.preview.FlexAttention", One(attention::flex)),
    ("com.microsoft.Attention", Many(runtime::attention::projecting)),
    ("com.microsoft.BiasGelu", One(|b, call| runtime::layers::gelu(b, call, false))),
    ("com.microsoft.DequantizeLinear", One(quantized::dequantize_linear)),
    ("com.microsoft.DynamicQuantizeMatMul", One(runtime::products::dynamic_quantize_matmul)),
    ("com.microsoft.EmbedLayerNormalization", Many(runtime::layers::embed_normalization)),
    ("com.microsoft.FastGelu", One(|b, call| runtime::layers::gelu(b, call, true))),
    ("com.microsoft.FusedMatMul", One(runtime::products::fused_matmul)),
    ("com.microsoft.Gelu", One(|b, call| runtime::layers::gelu(b, call, false))),
    ("com.microsoft.GroupQueryAttention", Many(runtime::attention::group_query)),
    ("com.microsoft.MatMulIntegerToFloat", One(runtime::products::matmul_integer_to_float)),
    ("com.microsoft.MatMulNBits", One(runtime::products::matmul_n_bits)),
    ("com.microsoft.MultiHeadAttention", Many(runtime::attention::multi_head)),
    ("com.microsoft.QuantizeLinear", Items(quantized::quantize_linear)),
    ("com.microsoft.QuickGelu", One(runtime::layers::quick_gelu)),
    ("com.microsoft.RotaryEmbedding", One(runtime::attention::rotary_embedding)),
    ("com.microsoft.SkipLayerNormalization", Many(runtime::layers::skip_standard)),
    ("com.microsoft.SkipSimplifiedLayerNormalization", Many(runtime::layers::skip_simplified)),
];
