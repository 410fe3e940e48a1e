//! Mutation tests of the parsers that read from the network.

#![allow(
    clippy::unwrap_used,
    reason = "a test's helpers fail as its assertions do"
)]

#[path = "../../tests/mutator.rs"]
mod mutator;

use ara_proto::Timestamp;
use ara_proto::device::PollRequest;
use ara_proto::frame::Frame;
use ara_proto::signature::{SecretKey, SignatureHeaders, SignedComponents};
use bytes::{Bytes, BytesMut};

#[test]
fn stream_and_message_decoders_agree_on_input_of_any_shape() {
    let mut valid = Vec::new();
    Frame {
        header: PollRequest {
            pending_polls: vec![1, 2],
            ..PollRequest::default()
        },
        body: Bytes::from_static(b"body"),
    }
    .encode(&mut valid)
    .unwrap();
    mutator::check(&valid, |bytes| {
        let streamed = Frame::<PollRequest>::decode(&mut BytesMut::from(bytes))
            .ok()
            .flatten();
        let whole = Frame::<PollRequest>::take(&mut Bytes::copy_from_slice(bytes)).ok();
        assert_eq!(
            streamed.as_ref().map(|frame| &frame.body),
            whole.as_ref().map(|frame| &frame.body)
        );
        whole.is_some()
    });
}

#[test]
fn signature_input_of_any_shape_verifies_only_if_unaltered() {
    let key = SecretKey::generate();
    let request = SignedComponents {
        method: "POST",
        authority: "hub.test",
        path: "/",
        query: None,
    };
    let valid = key.sign("dev_1", Timestamp::now(), &request, b"");
    mutator::check(valid.signature_input.as_bytes(), |bytes| {
        let headers = SignatureHeaders {
            signature_input: String::from_utf8_lossy(bytes).into(),
            ..valid.clone()
        };
        let Ok(params) = headers.parse_params() else {
            return false;
        };
        let verified = headers.verify(&params, &key.public_key(), &request).is_ok();
        assert_eq!(verified, headers.signature_input == valid.signature_input);
        true
    });
}
