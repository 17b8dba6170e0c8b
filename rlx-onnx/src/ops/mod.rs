//! The table of supported ops. Adding an op takes one entry here and one function in its group.

mod activation;
mod axes;
mod constant;
mod control;
mod custom;
mod einsum;
mod elementwise;
mod indexing;
mod layout;
mod loss;
mod normalization;
mod numbers;
mod pad;
mod product;
mod recurrent;
mod reduction;
mod sequence;
mod slice;
mod window;

use std::sync::Arc;

use rlx_ir::custom::CustomOp;
use rlx_ir::{BinaryOp, Builder, CompareOp, ReduceOp, UnaryOp, Value};

use crate::Result;
use crate::import::{Call, Item};
use Rule::{Binary, Compare, Items, Many, One, Unary};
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

/// The rule for an op type of the default domain.
pub fn rule(op: &str) -> Option<Rule> {
    RULES.iter().find(|(name, _)| *name == op).map(|(_, rule)| rule.clone())
}

/// Every supported op, by name.
pub const RULES: &[(&str, Rule)] = &[
    ("Abs", One(|b, call| b.magnitude(call.input(0)?))),
    ("Acosh", One(elementwise::acosh)),
    ("Add", Binary(BinaryOp::Add)),
    ("And", Binary(BinaryOp::And)),
    ("ArgMax", One(|b, call| reduction::index_of(b, call, Builder::argmax))),
    ("ArgMin", One(|b, call| reduction::index_of(b, call, Builder::argmin))),
    ("Asinh", One(elementwise::asinh)),
    ("Atanh", One(elementwise::atanh)),
    ("AveragePool", One(window::average_pool)),
    ("BatchNormalization", One(normalization::batch)),
    ("BitCast", One(elementwise::bit_cast)),
    ("BitShift", One(elementwise::bit_shift)),
    ("BitwiseAnd", Binary(BinaryOp::And)),
    ("BitwiseNot", Unary(UnaryOp::Not)),
    ("BitwiseOr", Binary(BinaryOp::Or)),
    ("BitwiseXor", Binary(BinaryOp::Xor)),
    ("Cast", One(elementwise::cast)),
    ("CastLike", One(elementwise::cast_like)),
    ("Ceil", Unary(UnaryOp::Ceil)),
    ("Celu", One(activation::celu)),
    ("Clip", One(elementwise::clip)),
    ("Concat", One(layout::concat)),
    ("ConcatFromSequence", One(sequence::concat)),
    ("Constant", One(constant::constant)),
    ("ConstantOfShape", One(constant::constant_of_shape)),
    ("Conv", One(window::conv)),
    ("Cos", Unary(UnaryOp::Cos)),
    ("Cosh", One(elementwise::cosh)),
    ("CumProd", One(|b, call| reduction::cumulative(b, call, ReduceOp::Product))),
    ("CumSum", One(|b, call| reduction::cumulative(b, call, ReduceOp::Sum))),
    ("Div", Binary(BinaryOp::Div)),
    ("Dropout", Many(elementwise::dropout)),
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
    ("Gelu", One(activation::gelu)),
    ("Gemm", One(product::gemm)),
    ("GlobalAveragePool", One(window::global_average_pool)),
    ("GlobalMaxPool", One(window::global_max_pool)),
    ("Greater", Compare(CompareOp::Gt)),
    ("GreaterOrEqual", Compare(CompareOp::Ge)),
    ("GRU", Many(recurrent::gru)),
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
    ("Log", Unary(UnaryOp::Log)),
    ("Log1p", Unary(UnaryOp::Log1p)),
    ("LogSoftmax", One(normalization::log_softmax)),
    ("Loop", Items(control::repeat)),
    ("LSTM", Many(recurrent::lstm)),
    ("MatMul", One(product::matmul)),
    ("Max", One(|b, call| elementwise::variadic(b, call, BinaryOp::Max))),
    ("MaxPool", One(window::max_pool)),
    ("Mean", One(elementwise::mean)),
    ("Min", One(|b, call| elementwise::variadic(b, call, BinaryOp::Min))),
    ("Mish", One(activation::mish)),
    ("Mod", One(elementwise::modulo)),
    ("Mul", Binary(BinaryOp::Mul)),
    ("Neg", Unary(UnaryOp::Neg)),
    ("NegativeLogLikelihoodLoss", One(loss::negative_log_likelihood)),
    ("Not", Unary(UnaryOp::Not)),
    ("OneHot", One(indexing::one_hot)),
    ("Or", Binary(BinaryOp::Or)),
    ("Pad", One(pad::pad)),
    ("Pow", One(elementwise::pow)),
    ("PRelu", One(activation::prelu)),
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
    ("ReverseSequence", One(indexing::reverse_sequence)),
    ("RMSNormalization", One(normalization::root_mean_square)),
    ("RNN", Many(recurrent::rnn)),
    ("Round", Unary(UnaryOp::Round)),
    ("Scan", Many(control::scan)),
    ("ScatterElements", One(indexing::scatter_elements)),
    ("ScatterND", One(indexing::scatter_nd)),
    ("Selu", One(activation::selu)),
    ("SequenceAt", One(sequence::at)),
    ("SequenceConstruct", Items(sequence::construct)),
    ("SequenceEmpty", Items(sequence::empty)),
    ("SequenceInsert", Items(sequence::insert)),
    ("SequenceLength", One(sequence::length)),
    ("Shape", One(constant::shape)),
    ("Shrink", One(activation::shrink)),
    ("Sigmoid", Unary(UnaryOp::Logistic)),
    ("Sign", Unary(UnaryOp::Sign)),
    ("Sin", Unary(UnaryOp::Sin)),
    ("Sinh", One(elementwise::sinh)),
    ("Size", One(constant::size)),
    ("Slice", One(slice::slice)),
    ("Softmax", One(normalization::softmax)),
    ("SoftmaxCrossEntropyLoss", Many(loss::softmax_cross_entropy)),
    ("Softplus", One(activation::by_op_type)),
    ("Softsign", One(activation::by_op_type)),
    ("Split", Many(layout::split)),
    ("SplitToSequence", Items(sequence::split)),
    ("Sqrt", Unary(UnaryOp::Sqrt)),
    ("Squeeze", One(layout::squeeze)),
    ("Sub", Binary(BinaryOp::Sub)),
    ("Sum", One(|b, call| elementwise::variadic(b, call, BinaryOp::Add))),
    ("Swish", One(activation::swish)),
    ("Tan", One(elementwise::tan)),
    ("Tanh", Unary(UnaryOp::Tanh)),
    ("ThresholdedRelu", One(activation::by_op_type)),
    ("Tile", One(layout::tile)),
    ("TopK", Many(reduction::top_k)),
    ("Transpose", One(layout::transpose)),
    ("Trilu", One(indexing::trilu)),
    ("Unsqueeze", One(layout::unsqueeze)),
    ("Where", One(elementwise::select)),
    ("Xor", Binary(BinaryOp::Xor)),
];
