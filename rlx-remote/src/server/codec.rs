//! Decodes a request only if it will not take far more memory than it did on the wire.
//!
//! Two bytes can stand for a field that takes a hundred.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{DecodeError, Message};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

/// Two for each input, or one for each constant of an upload.
const MOST_FIELDS: usize = 100_000;
/// The bytes of a request beside its raw contents and its files.
const MOST_STRUCTURE: usize = 16 << 20;

/// For requests of type `In`, whose field `bulk` holds plain bytes.
pub(super) struct Checked<In, Out> {
    bulk: Option<u32>,
    types: PhantomData<fn(Out) -> In>,
}

impl<In, Out> Checked<In, Out> {
    pub fn new(bulk: Option<u32>) -> Self {
        Checked { bulk, types: PhantomData }
    }

    fn is_modest(&self, mut message: &[u8]) -> Result<bool, DecodeError> {
        let (mut fields, mut structure) = (0, 0);
        while !message.is_empty() && fields <= MOST_FIELDS {
            let (before, (number, kind)) = (message.len(), decode_key(&mut message)?);
            skip_field(kind, number, &mut message, DecodeContext::default())?;
            fields += 1;
            structure += if Some(number) == self.bulk { 0 } else { before - message.len() };
        }
        Ok(fields <= MOST_FIELDS && structure <= MOST_STRUCTURE)
    }
}

impl<In: Message + Default + 'static, Out: Message + 'static> Codec for Checked<In, Out> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = Self;

    fn encoder(&mut self) -> ProstEncoder<Out> {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Checked::new(self.bulk)
    }
}

impl<In: Message + Default, Out> Decoder for Checked<In, Out> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let message: Bytes = buffer.copy_to_bytes(buffer.remaining());
        let malformed = |error: DecodeError| Status::invalid_argument(error.to_string());
        if !self.is_modest(&message).map_err(malformed)? {
            return Err(Status::out_of_range(format!(
                "the request has over {MOST_FIELDS} fields, or over {MOST_STRUCTURE} bytes beside \
                 its raw contents"
            )));
        }
        In::decode(message).map(Some).map_err(malformed)
    }
}
