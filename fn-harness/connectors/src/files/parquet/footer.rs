//! Reads the footers of Parquet files, and corrects what would make the library misread their rows.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use sponge_native::describe_panic;
use sponge_rows::Permanent;

use super::fetched::Fetched;
use crate::files::storage::{File, Storage};

/// The footers that are fetched at once.
const FETCHES: usize = 16;

/// A file ends with the length of its footer, and four letters.
pub(super) fn read(storage: &Storage, file: &File) -> Result<ArrowReaderMetadata> {
    let last = |count: u64| storage.read(&file.path, file.size.saturating_sub(count)..file.size);
    let refusal = |cause: String| Permanent(format!("{} is not a whole Parquet file: {cause}", file.path));
    let [a, b, c, d, b'P', b'A', b'R', b'1'] = last(8)?[..] else { bail!(refusal("it ends otherwise".into())) };
    let end = last(u64::from(u32::from_le_bytes([a, b, c, d])) + 8)?;
    let fetched = Fetched { size: file.size, ranges: vec![(file.size - end.len() as u64, end)] };
    Ok(parse(&fetched).map_err(|error| refusal(format!("{error:#}")))?)
}

/// Visits the footers of `files` in their order.
pub(super) fn read_each(
    storage: &Storage,
    files: &[File],
    mut visit: impl FnMut(&File, ArrowReaderMetadata) -> Result<()>,
) -> Result<()> {
    let runtime = &tokio::runtime::Handle::current();
    for files in files.chunks(FETCHES) {
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for file in files {
                threads.push(std::thread::Builder::new().spawn_scoped(scope, move || {
                    let _inside = runtime.enter();
                    read(storage, file)
                })?);
            }
            let footers = Vec::from_iter(threads.into_iter().map(|thread| thread.join().map_err(describe_panic)?));
            files.iter().zip(footers).try_for_each(|(file, footer)| visit(file, footer?))
        })?;
    }
    Ok(())
}

fn parse(fetched: &Fetched) -> Result<ArrowReaderMetadata> {
    let metadata = Arc::new(recounted(ParquetMetaDataReader::new().parse_and_finish(fetched)?)?);
    let footer = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?;
    let mut are_int96 = footer.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
    if !are_int96.clone().any(|is_int96| is_int96) {
        return Ok(footer);
    }
    let fields = Vec::from_iter(footer.schema().fields().iter().map(|field| int96_as_micros(field, &mut are_int96)));
    Ok(ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(Schema::new(fields).into()))?)
}

/// Some writers leave the file's count of rows at 0, and the library then reads none. The row groups have theirs.
fn recounted(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let (file, mut rows) = (metadata.file_metadata(), 0_i64);
    for group in metadata.row_groups() {
        for chunk in group.columns() {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            ensure!(start >= 0 && chunk.compressed_size() >= 0, "a column has a negative offset or size");
            ensure!(group.num_rows() > 0 || chunk.num_values() == 0, "a row group has values and no rows");
        }
        rows = rows.saturating_add(group.num_rows());
    }
    ensure!(file.num_rows() <= rows, "it says {} rows, and its row groups have {rows}", file.num_rows());
    if file.num_rows() == rows {
        return Ok(metadata);
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(Into::into),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, metadata.row_groups().to_vec()))
}

/// The library reads INT96 as nanoseconds, which wrap outside of the years 1677 to 2262. `are_int96` has an item for
/// each leaf of the schema.
fn int96_as_micros(field: &FieldRef, are_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let mut part = |field: &FieldRef| int96_as_micros(field, are_int96);
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(part).collect()),
        DataType::List(item) => DataType::List(part(item)),
        DataType::LargeList(item) => DataType::LargeList(part(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(part(item), *size),
        DataType::Map(entry, is_sorted) => DataType::Map(part(entry), *is_sorted),
        leaf => match are_int96.next() {
            Some(true) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
