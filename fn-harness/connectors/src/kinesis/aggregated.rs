//! Unpacks the records in which the Kinesis Producer Library, and so Flink and Beam, put several of their user's.

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];

#[derive(Message)]
struct Aggregate {
    #[prost(string, repeated, tag = "1")]
    partition_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    members: Vec<Member>,
}

#[derive(Message)]
struct Member {
    #[prost(uint64, tag = "1")]
    partition_key_index: u64,
    #[prost(bytes = "bytes", tag = "3")]
    data: Bytes,
}

/// The partition key and the data of each record in `data`. `None` if it is a plain record.
pub(super) fn unpack(data: &[u8]) -> Option<Vec<(String, Bytes)>> {
    let (message, digest) = data.strip_prefix(&MAGIC)?.split_last_chunk::<16>()?;
    if Md5::digest(message)[..] != digest[..] {
        return None;
    }
    let Aggregate { partition_keys, members } = Aggregate::decode(message).ok()?;
    let keyed = |member: Member| Some((partition_keys.get(member.partition_key_index as usize)?.clone(), member.data));
    members.into_iter().map(keyed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_aggregate_is_unpacked() {
        let message = b"\x0a\x01a\x0a\x01b\x1a\x05\x08\x01\x1a\x01x\x1a\x05\x08\x00\x1a\x01y";
        let whole = [&MAGIC[..], message, &Md5::digest(message)].concat();
        assert_eq!(unpack(&whole).unwrap(), [("b".into(), "x".into()), ("a".into(), "y".into())]);
        for plain in [&whole[..whole.len() - 1], &MAGIC, b"{}", b""] {
            assert!(unpack(plain).is_none());
        }
    }
}
