//! Sends large tensors from their own memory, where the encoder would first copy them.
//!
//! A protobuf message may have its fields in any order. So it is encoded without its raw contents,
//! and those follow it as further frames, under a length that counts them. An unknown field before
//! each aligns it, so that a worker can read it where it has arrived.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use prost::encoding::{WireType, encode_key, encode_varint};
use tonic::Status;
use tonic::body::Body;

use super::PREFIX_BYTES;

/// For less than this in each tensor, a copy is cheaper than two more frames.
const SMALLEST: usize = 32 << 10;

/// That of the widest element, and of what an allocator gives.
const ALIGNMENT: usize = 16;
/// No message of the protocol has a field of this number.
const PADDING: u32 = 1000;

/// Raw contents that have been taken out of a message.
#[derive(Clone, Default)]
pub struct Splice {
    number: u32,
    contents: Vec<Bytes>,
}

impl Splice {
    /// Empties the repeated `field` of this number, if its contents are large.
    pub fn take(field: &mut Vec<Bytes>, number: u32) -> Splice {
        if field.iter().map(Bytes::len).sum::<usize>() < SMALLEST * field.len() {
            return Splice::default();
        }
        Splice { number, contents: std::mem::take(field) }
    }

    /// Puts them back, at the end of the one message in `body`.
    pub fn onto(self, body: Body) -> Body {
        match self.contents.is_empty() {
            true => body,
            false => Body::new(Spliced { body, splice: self, frames: VecDeque::new() }),
        }
    }
}

struct Spliced {
    /// Gives its message as one frame.
    body: Body,
    splice: Splice,
    /// What follows the message, once that has gone.
    frames: VecDeque<Bytes>,
}

impl Spliced {
    /// The first frame, which ends with the key of the first contents.
    fn lengthened(&mut self, message: &[u8]) -> Result<Bytes, Status> {
        let mut offset = message.len();
        for raw in self.splice.contents.drain(..) {
            let lead = lead(offset, self.splice.number, raw.len());
            offset += lead.len() + raw.len();
            self.frames.extend([lead, raw].into_iter().filter(|frame| !frame.is_empty()));
        }
        let length = u32::try_from(offset - PREFIX_BYTES)
            .map_err(|_| Status::out_of_range("a gRPC message has less than 4 GiB"))?;
        let (flag, lead) = (&message[..1], self.frames.pop_front().unwrap_or_default());
        Ok([flag, &length.to_be_bytes(), &message[PREFIX_BYTES..], &lead].concat().into())
    }
}

/// What goes at `offset`, before so many raw bytes: the padding, and their key and length.
fn lead(offset: usize, number: u32, bytes: usize) -> Bytes {
    let start_of_field = |number, bytes: usize| {
        let mut start = Vec::new();
        encode_key(number, WireType::LengthDelimited, &mut start);
        encode_varint(bytes as u64, &mut start);
        start
    };
    let own = start_of_field(number, bytes);
    let gap = (offset + start_of_field(PADDING, 0).len() + own.len()).wrapping_neg() % ALIGNMENT;
    [start_of_field(PADDING, gap), vec![0; gap], own].concat().into()
}

impl http_body::Body for Spliced {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(frame) = self.frames.pop_front() {
            return Poll::Ready(Some(Ok(Frame::data(frame))));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(frame.map(|frame| match frame?.into_data() {
            Ok(message) => self.lengthened(&message).map(Frame::data),
            Err(trailers) => Ok(trailers),
        }))
    }
}
