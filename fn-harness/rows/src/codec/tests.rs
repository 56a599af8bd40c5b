use arrow::array::Array;
use fastrand::Rng;
use sponge_coders::{iterable, put_prefixed, put_varint};

use super::*;

fn some_field(rng: &mut Rng, name: &str, depth: usize) -> Field {
    use DataType::*;
    let flat = [Boolean, Int8, Int16, Int32, Int64, Float32, Float64, Utf8, Binary, Date32, Decimal128(20, 2)];
    let data_type = match rng.usize(..if depth == 0 { 13 } else { 19 }) {
        11 => Timestamp(TimeUnit::Millisecond, None),
        12 => Timestamp(TimeUnit::Microsecond, None),
        13 | 14 => List(some_field(rng, "item", depth - 1).into()),
        15 | 16 => Struct(some_fields(rng, depth - 1)),
        17 | 18 => {
            let pair = vec![Field::new("key", Utf8, false), some_field(rng, "value", depth - 1)];
            Map(Field::new("entries", Struct(pair.into()), false).into(), false)
        }
        index => flat[index].clone(),
    };
    Field::new(name, data_type, rng.bool())
}

fn some_fields(rng: &mut Rng, depth: usize) -> Fields {
    (0..rng.usize(..11)).map(|index| some_field(rng, &format!("f{index}"), depth)).collect()
}

fn some_value(rng: &mut Rng, kind: &Kind, out: &mut Vec<u8>) {
    let mut items = |slots: &[Slot], rng: &mut Rng| {
        let count = rng.usize(..3);
        iterable::put_count(out, count);
        for slot in slots.iter().cycle().take(count * slots.len()) {
            let is_present = !slot.field.is_nullable() || rng.bool();
            out.extend(slot.field.is_nullable().then_some(u8::from(is_present)));
            if is_present {
                some_value(rng, &slot.kind, out);
            }
        }
    };
    match kind {
        Kind::List(item) => items(std::slice::from_ref(item), rng),
        Kind::Map(pair) => items(&pair[..], rng),
        Kind::Bool => out.push(rng.u8(..2)),
        Kind::Int => put_varint(out, rng.u32(..).into()),
        Kind::Date => put_varint(out, rng.i32(..).into()),
        Kind::Long => put_varint(out, rng.i64(..)),
        Kind::Text | Kind::Bytes => put_prefixed(out, "é".repeat(rng.usize(..100)).as_bytes()),
        Kind::Decimal(..) => out.extend([2, 2, rng.u8(1..0xff), rng.u8(..)]),
        Kind::Micros => {
            out.extend([2, 0]);
            put_varint(out, rng.i32(..).into());
            put_varint(out, rng.i64(0..1_000_000));
        }
        Kind::Row(slots, RowEncoding { order, is_static: true }) => {
            order.iter().for_each(|&index| some_value(rng, &slots[index].kind, out));
        }
        Kind::Row(slots, RowEncoding { order, is_static: false }) => {
            let slots = Vec::from_iter(order.iter().map(|&index| slots[index].clone()));
            let is_null = |(index, slot): (usize, &Slot)| u16::from(slot.field.is_nullable() && rng.bool()) << index;
            let nulls: u16 = slots.iter().enumerate().map(is_null).sum();
            put_varint(out, slots.len() as i64);
            put_prefixed(out, &nulls.to_le_bytes()[..2 - nulls.leading_zeros() as usize / 8]);
            let present = slots.iter().enumerate().filter(|(index, _)| nulls >> index & 1 == 0);
            present.for_each(|(_, slot)| some_value(rng, &slot.kind, out));
        }
        fixed => out.extend((0..fixed.data_type().primitive_width().unwrap()).map(|_| rng.u8(..))),
    }
}

#[test]
fn rows_of_any_schema_come_back_as_the_same_bytes_and_type() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let schema = beam_schema(&some_fields(rng, 2)).unwrap();
        let kind = Kind::of_schema(&schema).unwrap();
        assert_eq!(beam_schema(kind.schema().unwrap().fields()).unwrap(), schema);
        let (mut decoder, mut rows) = (Decoder::new(&kind), vec![Vec::new(); 6]);
        for row in &mut rows {
            some_value(rng, &kind, row);
            decoder.read(&mut Reader::new(row)).unwrap();
        }
        let encoder = Encoder::new(&kind, &decoder.finish().unwrap().slice(1, 5));
        for (index, row) in rows[1..].iter().enumerate() {
            let mut again = Vec::new();
            encoder.write(index, &mut again).unwrap();
            assert_eq!(&again, row, "seed {seed}");
        }
    }
}

#[test]
fn damaged_rows_are_refused_or_read_without_a_panic() {
    for seed in 0..300 {
        let (rng, mut row) = (&mut Rng::with_seed(seed), Vec::new());
        let kind = Kind::of_schema(&beam_schema(&some_fields(rng, 2)).unwrap()).unwrap();
        some_value(rng, &kind, &mut row);
        assert!(Decoder::new(&kind).read(&mut Reader::new(&row[..row.len() - 1])).is_err());
        let at = rng.usize(..row.len());
        row[at] = rng.u8(..);
        let mut decoder = Decoder::new(&kind);
        if let Ok(column) = decoder.read(&mut Reader::new(&row)).and_then(|()| decoder.finish()) {
            assert_eq!(column.len(), 1);
        }
    }
}

/// Takes the nulls out of some rows, nested ones too, and gives those static encoding and shuffled positions.
fn vary_encoding(rng: &mut Rng, schema: &mut pb::Schema) {
    if rng.bool() {
        let mut positions = Vec::from_iter(0..schema.fields.len() as i32);
        rng.shuffle(&mut positions);
        for (field, position) in schema.fields.iter_mut().zip(positions) {
            field.encoding_position = position;
            field.r#type.as_mut().unwrap().nullable = false;
        }
        let flag = pb::AtomicTypeValue { value: Some(pb::atomic_type_value::Value::Boolean(rng.bool())) };
        let value = Some(pb::FieldValue { field_value: Some(pb::field_value::FieldValue::AtomicValue(flag)) });
        schema.options.push(pb::Option { name: schema::STATIC_ENCODING.into(), value, ..Default::default() });
        schema.encoding_positions_set = true;
    }
    for field in &mut schema.fields {
        if let Some(TypeInfo::RowType(row)) = &mut field.r#type.as_mut().unwrap().type_info {
            vary_encoding(rng, row.schema.as_mut().unwrap());
        }
    }
}

#[test]
fn static_and_reordered_rows_end_where_the_runner_says_and_come_back_the_same() {
    for seed in 0..200 {
        let (rng, mut row, mut again) = (&mut Rng::with_seed(seed), Vec::new(), Vec::new());
        let mut schema = beam_schema(&some_fields(rng, 2)).unwrap();
        vary_encoding(rng, &mut schema);
        let kind = Kind::of_schema(&schema).unwrap();
        some_value(rng, &kind, &mut row);
        let followed = [&row[..], b"next"].concat();
        let shape = Shape::of(sponge_proto::urns::coder::ROW, &prost::Message::encode_to_vec(&schema), &[]).unwrap();
        assert_eq!(shape.take(&mut Reader::new(&followed)), Ok(&row[..]), "seed {seed}");
        let mut decoder = Decoder::new(&kind);
        decoder.read(&mut Reader::new(&followed)).unwrap();
        Encoder::new(&kind, &decoder.finish().unwrap()).write(0, &mut again).unwrap();
        assert_eq!(again, row, "seed {seed}");
    }
}
