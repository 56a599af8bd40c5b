//! Elements on the wire as frames, and back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::{ArrayRef, AsArray, StructArray};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use prost::Message;
use sponge_coders::{Pane, Reader, Shape, WindowCodec, put_timestamp};
use sponge_proto::pipeline as pb;
use sponge_proto::urns::coder;

use crate::codec::{Decoder, Encoder, Kind, Slot};
use crate::frame::{FRAME_ROWS, Frame, Place};

type Coders = BTreeMap<String, pb::Coder>;

/// No coder that a native transform takes is deeper, and one that contains itself is.
const MOST_DEPTH: usize = 16;
/// Large elements, such as packs, are read so few at a time that they stay in the cache.
const FRAME_BYTES: usize = 256 << 10;

/// The columns for the values of a coder: the fields of a row, or else the leaves of nested pairs.
#[derive(Debug, Clone)]
pub struct Layout {
    leaves: Vec<Slot>,
    /// The columns.
    pub schema: SchemaRef,
    /// Whether the values are rows.
    pub is_row: bool,
}

fn parts<'a>(id: &str, coders: &'a Coders) -> Result<(&'a pb::FunctionSpec, &'a [String])> {
    let proto = coders.get(id).with_context(|| format!("coder {id:?} is missing"))?;
    Ok((proto.spec.as_ref().with_context(|| format!("coder {id:?} has no URN"))?, &proto.component_coder_ids))
}

fn shape(id: &str, coders: &Coders, depth: usize) -> Result<Shape> {
    let (spec, components) = parts(id, coders)?;
    let depth = depth.checked_sub(1).context("its coder nests too deeply")?;
    if spec.urn == coder::LENGTH_PREFIX {
        return Ok(Shape::Prefixed);
    }
    let components = components.iter().map(|part| shape(part, coders, depth)).collect::<Result<Vec<_>>>()?;
    Shape::of(&spec.urn, &spec.payload, &components).with_context(|| format!("its coder is {}", spec.urn))
}

fn kind(id: &str, coders: &Coders) -> Result<Kind> {
    let (spec, components) = parts(id, coders)?;
    let is_row = |id| parts(id, coders).is_ok_and(|(spec, _)| spec.urn == coder::ROW);
    Ok(match (spec.urn.as_str(), components) {
        (coder::BYTES | coder::STRING_UTF8, _) => Kind::Bytes,
        (coder::DOUBLE, _) => Kind::Double,
        (coder::ROW, _) => Kind::of_schema(&pb::Schema::decode(&*spec.payload)?)?,
        (coder::LENGTH_PREFIX, [inner]) if is_row(inner) => Kind::Prefixed(kind(inner, coders)?.into()),
        _ => Kind::Raw(shape(id, coders, MOST_DEPTH)?),
    })
}

fn leaves(id: &str, coders: &Coders, depth: usize, found: &mut Vec<Slot>) -> Result<()> {
    let (spec, components) = parts(id, coders)?;
    let depth = depth.checked_sub(1).context("its coder nests too deeply")?;
    match (spec.urn.as_str(), components) {
        (coder::KV, [_, _]) => return components.iter().try_for_each(|part| leaves(part, coders, depth, found)),
        (coder::NULLABLE, [inner]) => found.push(Slot::new("", kind(inner, coders)?, true)),
        _ => found.push(Slot::new("", kind(id, coders)?, false)),
    }
    Ok(())
}

impl Layout {
    /// For the coder `id`.
    pub fn of(id: &str, coders: &Coders) -> Result<Self> {
        let mut found = Vec::new();
        leaves(id, coders, MOST_DEPTH, &mut found)?;
        let row = if let [only] = &found[..] { only.kind.schema().filter(|_| !only.field.is_nullable()) } else { None };
        let columns = || Arc::new(Schema::new(Vec::from_iter(found.iter().map(|slot| slot.field.clone()))));
        Ok(Self { is_row: row.is_some(), schema: row.unwrap_or_else(columns), leaves: found })
    }

    /// Whether its values are pairs of bytes or text.
    pub fn is_pair(&self) -> bool {
        self.leaves.len() == 2 && self.leaves.iter().all(|slot| matches!(slot.kind, Kind::Bytes))
    }
}

/// The codec for the window coder `id`.
pub fn window_codec(id: &str, coders: &Coders) -> Result<WindowCodec> {
    Ok(match parts(id, coders)?.0.urn.as_str() {
        coder::GLOBAL_WINDOW => WindowCodec::Global,
        coder::INTERVAL_WINDOW => WindowCodec::Interval,
        _ => WindowCodec::Custom,
    })
}

/// The codec at one end of a stage.
pub struct Port {
    layout: Layout,
    /// How its windows are encoded.
    pub windows: WindowCodec,
}

impl Port {
    /// For `id`, a coder of windowed values.
    pub fn of(id: &str, coders: &Coders) -> Result<Self> {
        let (_, [value, window]) = parts(id, coders)? else { bail!("coder {id:?} has no windows") };
        Ok(Self { layout: Layout::of(value, coders)?, windows: window_codec(window, coders)? })
    }

    /// Reads the next elements. Those of one pane may change places with each other if their windows differ.
    pub fn read(&self, reader: &mut Reader<'_>, most: usize) -> Result<Vec<Frame>> {
        let slots = &self.layout.leaves;
        let mut decoders = Vec::from_iter(slots.iter().map(|slot| Decoder::new(&slot.kind)));
        let (mut times, mut parts, mut places) = (Vec::new(), Vec::new(), Vec::<(&[u8], &[u8])>::new());
        let (mut by_windows, mut part) = (HashMap::new(), 0);
        let enough = reader.rest().len().saturating_sub(FRAME_BYTES);
        while reader.rest().len() > enough && times.len() < most.min(FRAME_ROWS) {
            times.push(reader.timestamp()?);
            let place = (reader.span(|reader| self.windows.skip_list(reader))?, reader.span(Pane::read)?);
            if places.get(part) != Some(&place) {
                if places.last().is_some_and(|(_, pane)| *pane != place.1) {
                    by_windows.clear();
                }
                part = *by_windows.entry(place.0).or_insert(places.len());
                places.extend((part == places.len()).then_some(place));
            }
            parts.push(part);
            decoders.iter_mut().zip(slots).try_for_each(|(decoder, slot)| decoder.read_item(slot, reader))?;
        }
        let mut columns = decoders.into_iter().map(Decoder::finish).collect::<Result<Vec<_>>>()?;
        if self.layout.is_row {
            columns = columns[0].as_struct().columns().into();
        }
        let frames = Frame { columns, times: times.into(), place: Place::GLOBAL }.split(&parts, places.len())?;
        let own = Bytes::copy_from_slice;
        let placed =
            |((_, frame), (windows, pane))| Frame { place: Place { windows: own(windows), pane: own(pane) }, ..frame };
        Ok(frames.into_iter().zip(places).map(placed).collect())
    }

    /// Appends an element for each row.
    pub fn write(&self, frame: &Frame, out: &mut Vec<u8>) -> Result<()> {
        let Layout { leaves, schema, is_row } = &self.layout;
        let columns = match is_row {
            true => vec![Arc::new(StructArray::from(frame.named(schema)?)) as ArrayRef],
            false => frame.conform(schema)?.columns,
        };
        let encoders = Vec::from_iter(leaves.iter().zip(&columns).map(|(slot, it)| Encoder::new(&slot.kind, it)));
        for (row, &time) in frame.times.values().iter().enumerate() {
            put_timestamp(out, time);
            out.extend_from_slice(&frame.place.windows);
            out.extend_from_slice(&frame.place.pane);
            encoders.iter().zip(leaves).try_for_each(|(encoder, slot)| encoder.write_item(slot, row, out))?;
        }
        Ok(())
    }
}
