//! The bytes on a connection between VMs, or to a function, and the messages in its frames.

use std::io::Cursor;
use std::time::Duration;

use prost::Message;
use sponge_link::Wire;
use sponge_link::frame::{Body, Frame};

use crate::RUNTIME;

/// The input is read both as one message, and as a stream of frames.
pub fn parse(bytes: &[u8]) -> bool {
    let is_message = |bytes: &[u8]| sponge_engine::parsers::message(bytes) | sponge_cluster::is_call(bytes);
    let mut wire = Wire::new(tokio::io::join(Cursor::new(bytes.to_vec()), tokio::io::sink()));
    let mut is_accepted = is_message(bytes);
    RUNTIME.block_on(async {
        while let Ok(Some((_, body))) = wire.receiver.next(Duration::from_secs(60)).await {
            is_accepted |=
                if let Body::Call(message) | Body::Answer(message) = body { is_message(&message) } else { true };
        }
    });
    is_accepted
}

/// A call, and frames for a function.
pub fn seeds() -> Vec<Vec<u8>> {
    let bodies = [Body::Call(vec![2, 1].into()), Body::Start(Default::default()), Body::Setup(Default::default())];
    let framed = |body| {
        let frame = Frame { bundle: 1, body: Some(body) }.encode_to_vec();
        [&(frame.len() as u32).to_be_bytes()[..], &frame].concat()
    };
    bodies.map(framed).into()
}
