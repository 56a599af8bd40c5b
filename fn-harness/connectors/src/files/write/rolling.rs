//! Writes the rows of one group as a file, or as several of about a target size, one after another.

use anyhow::Result;
use arrow::datatypes::SchemaRef;
use sponge_rows::{Frame, Permanent};

use super::encode::Encoder;
use super::format::{Compression, Format};
use super::message::PendingFile;

/// Rows are encoded about so many bytes at a time, in whatever frames they come.
const STEP_BYTES: usize = 1 << 20;
/// A file with a target size has at least so many steps, which bounds how far it overshoots.
const STEPS_OF_A_FILE: usize = 16;

/// What all files of a sink have in common.
pub(super) struct Encoding {
    pub format: Format,
    pub compression: Compression,
    /// The columns within a file.
    pub schema: SchemaRef,
    pub target_bytes: Option<usize>,
}

/// Where the files of a group go.
pub(super) trait Destination {
    /// Takes the next bytes of `file`.
    fn write(&mut self, file: &PendingFile, bytes: Vec<u8>) -> Result<()>;

    /// Ends `file`, which now has its rows and its size. A group with no rows has one such file, with no bytes.
    fn finish(&mut self, file: PendingFile) -> Result<()>;
}

pub(super) struct RollingWriter<'a> {
    encoding: &'a Encoding,
    destination: &'a mut dyn Destination,
    /// The one that is being written, or comes next.
    file: PendingFile,
    encoder: Option<Encoder>,
    has_finished_a_file: bool,
    /// Less than a step.
    held: Vec<Frame>,
    held_bytes: usize,
}

fn unencodable(error: anyhow::Error) -> Permanent {
    Permanent(format!("its rows cannot be encoded: {error:#}"))
}

impl<'a> RollingWriter<'a> {
    pub fn new(encoding: &'a Encoding, mut file: PendingFile, destination: &'a mut dyn Destination) -> Self {
        file.name.index = encoding.target_bytes.map_or(0, |_| 1);
        Self { encoding, destination, file, encoder: None, has_finished_a_file: false, held: Vec::new(), held_bytes: 0 }
    }

    fn step_bytes(&self) -> usize {
        self.encoding.target_bytes.map_or(STEP_BYTES, |target| (target / STEPS_OF_A_FILE).clamp(1, STEP_BYTES))
    }

    pub fn add(&mut self, rows: Frame) -> Result<()> {
        self.held_bytes += rows.bytes();
        self.held.push(rows);
        if self.held_bytes >= self.step_bytes() { self.encode_held() } else { Ok(()) }
    }

    fn encode_held(&mut self) -> Result<()> {
        if self.held.is_empty() {
            return Ok(());
        }
        let rows = Frame::concat(&self.held).and_then(|rows| rows.named(&self.encoding.schema)).map_err(unencodable)?;
        let (count, steps) = (rows.num_rows(), (self.held_bytes / self.step_bytes()).max(1));
        (self.held, self.held_bytes) = (Vec::new(), 0);
        let step_rows = count.div_ceil(steps).max(1);
        for start in (0..count).step_by(step_rows) {
            let Encoding { format, compression, schema, target_bytes } = self.encoding;
            let encoder = match &mut self.encoder {
                Some(encoder) => encoder,
                none => none.insert(Encoder::new(*format, *compression, schema).map_err(unencodable)?),
            };
            let step = rows.slice(start, step_rows.min(count - start));
            let bytes = encoder.add(&step).map_err(unencodable)?;
            let size = self.file.size as usize + bytes.len() + encoder.held_bytes();
            self.file.rows += step.num_rows() as i64;
            self.write(bytes)?;
            if target_bytes.is_some_and(|target| size >= target) {
                self.finish_file()?;
            }
        }
        Ok(())
    }

    fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.file.size += bytes.len() as u64;
        if bytes.is_empty() { Ok(()) } else { self.destination.write(&self.file, bytes) }
    }

    fn finish_file(&mut self) -> Result<()> {
        if let Some(encoder) = self.encoder.take() {
            self.write(encoder.finish().map_err(unencodable)?)?;
        }
        self.destination.finish(self.file.clone())?;
        self.file.name.index += 1;
        (self.file.rows, self.file.size, self.has_finished_a_file) = (0, 0, true);
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.encode_held()?;
        if self.file.rows > 0 || !self.has_finished_a_file { self.finish_file() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use arrow::datatypes::{DataType, Field, Schema};
    use sponge_rows::Place;

    use super::*;

    #[derive(Default)]
    struct Collected {
        bytes: Vec<u8>,
        files: Vec<(PendingFile, String)>,
    }

    impl Destination for Collected {
        fn write(&mut self, _: &PendingFile, bytes: Vec<u8>) -> Result<()> {
            self.bytes.extend(bytes);
            Ok(())
        }

        fn finish(&mut self, file: PendingFile) -> Result<()> {
            self.files.push((file, String::from_utf8(std::mem::take(&mut self.bytes))?));
            Ok(())
        }
    }

    #[test]
    fn rows_fill_numbered_files_in_their_order_whatever_their_frames() {
        let schema = Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, false)]));
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (target, mut count, mut collected) = (rng.usize(1..2000), 0, Collected::default());
            let (format, compression) = (Format::Csv, Compression::None);
            let encoding = Encoding { format, compression, schema: schema.clone(), target_bytes: Some(target) };
            let mut writer = RollingWriter::new(&encoding, PendingFile::default(), &mut collected);
            for _ in 0..rng.usize(..6) {
                let numbers = Int64Array::from_iter_values(count..count + rng.i64(1..200));
                count += numbers.len() as i64;
                writer.add(Frame::at(vec![Arc::new(numbers.clone())], numbers.len(), 0, &Place::GLOBAL)).unwrap();
            }
            writer.finish().unwrap();

            let mut found = Vec::<i64>::new();
            for ((file, text), index) in collected.files.iter().zip(1..) {
                let is_last = index == collected.files.len() as u64;
                assert_eq!((file.name.index, file.size), (index, text.len() as u64), "seed {seed}");
                assert_eq!(file.rows, text.lines().skip(1).count() as i64, "seed {seed}");
                assert!((file.rows > 0 || count == 0) && (is_last || text.len() >= target), "seed {seed}");
                assert!(text.len() <= target + target / 8 + 8, "seed {seed}");
                found.extend(text.lines().skip(1).map(|line| line.parse::<i64>().unwrap()));
            }
            assert!(!collected.files.is_empty() && found == Vec::from_iter(0..count), "seed {seed}");
        }
    }
}
