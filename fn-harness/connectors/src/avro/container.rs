//! The blocks of an Avro file: a number of records, their compressed bytes, and the file's sync marker.
//!
//! `arrow-avro`'s own reader takes a file that is cut short for a whole one, and cannot begin in the middle. Its writer
//! draws the marker at random, so the same rows would not give the same file.

use std::borrow::Cow;
use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use arrow::array::RecordBatch;
use arrow_avro::compression::{CODEC_METADATA_KEY, CompressionCodec};
use arrow_avro::schema::SCHEMA_METADATA_KEY;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use prost::encoding::{decode_varint, encode_varint};

use super::Encoder;

pub(crate) const MAGIC: &[u8] = b"Obj\x01";
pub(crate) const MARKER_BYTES: usize = 16;
/// Two numbers of variable length.
pub(crate) const MOST_HEADING_BYTES: usize = 20;
/// Before and after decompression.
const MOST_BLOCK_BYTES: usize = 1 << 30;

/// What stands before the bytes of a block.
pub(crate) struct Heading {
    pub records: usize,
    pub bytes: usize,
}

impl Heading {
    /// Takes it off the front of `bytes`.
    pub fn read(bytes: &mut &[u8]) -> Result<Self> {
        let mut read = || {
            // Avro's longs are zigzag encoded, so an odd one is negative.
            let zigzag = decode_varint(bytes).ok().filter(|it| it % 2 == 0 && it / 2 <= MOST_BLOCK_BYTES as u64);
            zigzag.map(|it| it as usize / 2).context("a block has no size, or one of over 1 GiB")
        };
        Ok(Self { records: read()?, bytes: read()? })
    }
}

fn put_length(length: usize, out: &mut Vec<u8>) {
    encode_varint(2 * length as u64, out);
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_be_bytes()
}

pub(crate) fn decompress(codec: Option<CompressionCodec>, block: &[u8]) -> Result<Cow<'_, [u8]>> {
    let (mut records, limit) = (Vec::new(), MOST_BLOCK_BYTES as u64);
    match codec {
        None => return Ok(block.into()),
        Some(CompressionCodec::Deflate) => _ = DeflateDecoder::new(block).take(limit).read_to_end(&mut records)?,
        Some(CompressionCodec::ZStandard) => _ = zstd::Decoder::new(block)?.take(limit).read_to_end(&mut records)?,
        Some(CompressionCodec::Snappy) => {
            let (compressed, expected) = block.split_last_chunk().context("a block has no checksum")?;
            ensure!(snap::raw::decompress_len(compressed)? <= MOST_BLOCK_BYTES, "a block has over 1 GiB");
            records = snap::raw::Decoder::new().decompress_vec(compressed)?;
            ensure!(checksum(&records) == *expected, "a block has the wrong checksum");
        }
        Some(other) => bail!("it is compressed with {other:?}"),
    }
    Ok(records.into())
}

fn compress(codec: Option<CompressionCodec>, records: &[u8]) -> Result<Cow<'_, [u8]>> {
    Ok(Cow::Owned(match codec {
        None => return Ok(records.into()),
        Some(CompressionCodec::Deflate) => {
            let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(records)?;
            encoder.finish()?
        }
        Some(CompressionCodec::ZStandard) => zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)?,
        Some(CompressionCodec::Snappy) => {
            let mut block = snap::raw::Encoder::new().compress_vec(records)?;
            block.extend(checksum(records));
            block
        }
        Some(other) => bail!("it cannot be compressed with {other:?}"),
    }))
}

/// The name that a file's header has for a codec, if that is one of those above.
pub(crate) fn name_of(codec: Option<CompressionCodec>) -> Result<&'static str> {
    Ok(match codec {
        None => "null",
        Some(CompressionCodec::Deflate) => "deflate",
        Some(CompressionCodec::Snappy) => "snappy",
        Some(CompressionCodec::ZStandard) => "zstandard",
        Some(other) => bail!("it is compressed with {other:?}, not deflate, Snappy or zstd"),
    })
}

/// Encodes a file, a block at a time.
pub(crate) struct Writer {
    encoder: Encoder,
    codec: Option<CompressionCodec>,
    marker: [u8; MARKER_BYTES],
    /// Until the first block has taken it along.
    header: Vec<u8>,
}

impl Writer {
    pub fn new(encoder: Encoder, codec: Option<CompressionCodec>) -> Result<Self> {
        let marker = xxhash_rust::xxh3::xxh3_128(encoder.schema.as_bytes()).to_le_bytes();
        let mut header = MAGIC.to_vec();
        // A map of two entries, and its end.
        put_length(2, &mut header);
        for text in [SCHEMA_METADATA_KEY, &encoder.schema, CODEC_METADATA_KEY, name_of(codec)?] {
            put_length(text.len(), &mut header);
            header.extend(text.as_bytes());
        }
        put_length(0, &mut header);
        header.extend(marker);
        Ok(Self { encoder, codec, marker, header })
    }

    /// The next bytes of the file.
    pub fn block(&mut self, rows: &RecordBatch) -> Result<Vec<u8>> {
        let (records, mut bytes) = (self.encoder.encode(rows)?, std::mem::take(&mut self.header));
        let block = compress(self.codec, records.bytes())?;
        put_length(rows.num_rows(), &mut bytes);
        put_length(block.len(), &mut bytes);
        bytes.extend_from_slice(&block);
        bytes.extend(self.marker);
        Ok(bytes)
    }
}
