//! Elements and timers as an SDK sends them. The first bytes choose the coder.

use sponge_coders::{
    Batch, BatchBuilder, ElementCodec, Header, Pane, Reader, Row, Shape, TimerCodec, Window, WindowCodec,
};
use sponge_proto::urns::coder;

const DEPTH: usize = 5;

fn shape(reader: &mut Reader<'_>, depth: usize) -> Option<Shape> {
    let choice = reader.byte().ok()? % if depth == 0 { 6 } else { 14 };
    let (urn, parts) = match choice {
        0 => (coder::BYTES, 0),
        1 => (coder::VARINT, 0),
        2 => (coder::DOUBLE, 0),
        3 => (coder::BOOL, 0),
        4 => (coder::GLOBAL_WINDOW, 0),
        5 => (coder::INTERVAL_WINDOW, 0),
        6 => (coder::KV, 2),
        7 => (coder::ITERABLE, 1),
        8 => (coder::NULLABLE, 1),
        9 => (coder::SHARDED_KEY, 1),
        10 => (coder::WINDOWED_VALUE, 2),
        11 => (coder::TIMER, 2),
        12 => return Shape::of(coder::ROW, reader.prefixed().ok()?, &[]),
        _ => return (0..3).map(|_| shape(reader, depth - 1)).collect::<Option<_>>().map(Shape::Row),
    };
    Shape::of(urn, &[], &(0..parts).map(|_| shape(reader, depth - 1)).collect::<Option<Vec<_>>>()?)
}

/// What is accepted must also come back the same from a checkpoint.
pub fn parse(bytes: &[u8]) -> bool {
    let reader = &mut Reader::new(bytes);
    let (Ok(kind), Some(key), Some(value)) = (reader.byte(), shape(reader, DEPTH), shape(reader, DEPTH)) else {
        return false;
    };
    let window = [WindowCodec::Global, WindowCodec::Interval, WindowCodec::Custom][usize::from(kind % 3)];
    let has_timers = TimerCodec { key: key.clone(), window }.read_all(reader.rest()).is_ok();
    let (header, mut builder) = (if kind == 0xff { Header::Omitted } else { Header::Full }, BatchBuilder::default());
    let read = ElementCodec { header, window, key, value }.read_all(reader.rest(), |row| {
        window.for_each(row.windows, drop);
        builder.push(row);
    });
    if let Some(batch) = builder.finish() {
        let (mut saved, mut before, mut after) = (Vec::new(), Vec::new(), Vec::new());
        batch.save(&mut saved);
        batch.write(&mut before);
        Batch::load(&mut Reader::new(&saved), |_| true).ok().flatten().inspect(|loaded| loaded.write(&mut after));
        assert_eq!(before, after);
    }
    has_timers || read.is_ok()
}

/// Pairs of bytes and a varint, in two kinds of window.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(kind, window): (u8, Window)| {
        let (mut seed, mut windows) = (vec![kind, 0, 1], Vec::new());
        window.write_list(&mut windows);
        Row { key: b"\x01k", value: &[7], timestamp: 5, windows: &windows, pane: Pane::ONLY }.write(&mut seed);
        seed
    };
    [(0, Window::Global), (1, Window::Interval { end: 10, start: 0 })].map(seed).into()
}
