//! A typed header with a body that relays forward without parsing.
//!
//! The worker's pipes and the device's polls use the same encoding: the lengths of the header and
//! of the body (each a big-endian `u32`), the header as JSON, then the body.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Code, Error, Result, ResultExt, limits};

/// The size of the two lengths that start a frame.
const PREFIX_BYTES: usize = 8;

/// The largest request or response, with space for the fields that the Hub adds.
pub const MAX_FRAME_BYTES: usize = limits::MAX_REQUEST_BYTES + limits::MIB;

#[derive(Clone, Debug)]
pub struct Frame<H> {
    pub header: H,
    pub body: Bytes,
}

impl<H> From<H> for Frame<H> {
    fn from(header: H) -> Self {
        Self {
            header,
            body: Bytes::new(),
        }
    }
}

impl<H: Serialize> Frame<H> {
    /// Encodes everything before the body, for writers that avoid copying the body.
    pub fn encode_preamble(&self) -> Result<Vec<u8>> {
        let header = serde_json::to_vec(&self.header)?;
        check_size(header.len() + self.body.len())?;
        let mut preamble = Vec::with_capacity(PREFIX_BYTES + header.len());
        preamble.put_u32(header.len() as u32);
        preamble.put_u32(self.body.len() as u32);
        preamble.extend(header);
        Ok(preamble)
    }

    /// Appends the whole frame to `output`.
    pub fn encode(&self, output: &mut Vec<u8>) -> Result<()> {
        output.extend(self.encode_preamble()?);
        output.extend_from_slice(&self.body);
        Ok(())
    }
}

impl<H: DeserializeOwned> Frame<H> {
    /// Removes one frame from the front of a stream's `buffer`. If the frame is incomplete,
    /// reserves capacity for the rest and returns `None`.
    pub fn decode(buffer: &mut BytesMut) -> Result<Option<Self>> {
        let Some(frame_bytes) = peek_frame_size(buffer)? else {
            return Ok(None);
        };
        if buffer.len() < frame_bytes {
            buffer.reserve(frame_bytes - buffer.len());
            return Ok(None);
        }
        Self::take(&mut buffer.split_to(frame_bytes).freeze()).map(Some)
    }

    /// Decodes a complete `message` that holds only frames of this type.
    pub fn take_all(mut message: Bytes) -> Result<Vec<Self>> {
        let mut frames = Vec::new();
        while !message.is_empty() {
            frames.push(Self::take(&mut message)?);
        }
        Ok(frames)
    }

    /// Removes one frame from the front of a complete `message`.
    pub fn take(message: &mut Bytes) -> Result<Self> {
        if peek_frame_size(message)?.is_none_or(|frame_bytes| message.len() < frame_bytes) {
            let text = format!("truncated frame: only {} bytes remain", message.len());
            return Err(Error::new(Code::BadArguments, text));
        }
        let header_bytes = message.get_u32() as usize;
        let body_bytes = message.get_u32() as usize;
        let header = serde_json::from_slice(&message.split_to(header_bytes))
            .with_code(Code::BadArguments, "malformed frame header")?;
        let body = message.split_to(body_bytes);
        Ok(Self { header, body })
    }
}

/// Returns the total size of the frame that starts `bytes`, once its prefix is complete.
fn peek_frame_size(mut bytes: &[u8]) -> Result<Option<usize>> {
    if bytes.len() < PREFIX_BYTES {
        return Ok(None);
    }
    let header_bytes = bytes.get_u32() as usize;
    let body_bytes = bytes.get_u32() as usize;
    check_size(header_bytes + body_bytes)?;
    Ok(Some(PREFIX_BYTES + header_bytes + body_bytes))
}

fn check_size(size: usize) -> Result<()> {
    if size > MAX_FRAME_BYTES {
        let message = format!("a frame must be at most {MAX_FRAME_BYTES} bytes, got {size}");
        return Err(Error::new(Code::TooLarge, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_decodes_when_it_arrives_byte_by_byte() {
        let sent = Frame {
            header: "header",
            body: Bytes::from_static(b"\0body"),
        };
        let mut encoded = Vec::new();
        sent.encode(&mut encoded).unwrap();
        let (last_byte, earlier_bytes) = encoded.split_last().unwrap();
        let mut buffer = BytesMut::new();
        for byte in earlier_bytes {
            buffer.put_u8(*byte);
            assert!(Frame::<String>::decode(&mut buffer).unwrap().is_none());
        }
        buffer.put_u8(*last_byte);
        let received = Frame::<String>::decode(&mut buffer).unwrap().unwrap();
        assert_eq!(received.header, sent.header);
        assert_eq!(received.body, sent.body);
    }

    #[test]
    fn oversized_length_is_rejected_before_allocation() {
        let mut buffer = BytesMut::from(&[0xff; 8][..]);
        let error = Frame::<String>::decode(&mut buffer).unwrap_err();
        assert_eq!(error.code, Code::TooLarge);
    }
}
