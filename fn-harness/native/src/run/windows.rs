//! Beam's standard window functions, on columns.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use prost::Message;
use sponge_coders::iterable;
use sponge_proto::pipeline as pb;
use sponge_proto::urns::{transform, window_fn};
use sponge_rows::{Frame, Place};
use sponge_windows::WindowFn;

use crate::step::{Step, UNASSIGNED_SESSIONS, each};

pub(super) fn window_into(spec: &pb::FunctionSpec) -> Result<Arc<dyn Step>> {
    if spec.urn == window_fn::GLOBAL {
        return Ok(Arc::new(each(|frame, context| {
            context.emit(Frame { place: Place { windows: Place::GLOBAL.windows, ..frame.place }, ..frame })
        })));
    }
    let function = sponge_plan::standard_window_fn(spec).context("its window function is an SDK's own")?;
    Ok(Arc::new(each(move |frame, context| assign(function, &frame)?.into_iter().try_for_each(|it| context.emit(it)))))
}

/// Whether a transform puts rows into sessions.
pub(super) fn assigns_sessions(transform: &pb::FunctionSpec) -> bool {
    let function = || pb::WindowIntoPayload::decode(&*transform.payload).ok()?.window_fn;
    transform.urn == transform::WINDOW_INTO && function().is_some_and(|function| function.urn == window_fn::SESSIONS)
}

/// In the place of such a transform, if all its readers [do that themselves](Step::assigns_sessions).
pub(super) fn leave_sessions_unassigned() -> Arc<dyn Step> {
    Arc::new(each(|frame, context| {
        context.emit(Frame { place: Place { windows: UNASSIGNED_SESSIONS.into(), ..frame.place }, ..frame })
    }))
}

/// One frame for each slice of time whose rows have the same windows.
fn assign(function: WindowFn, frame: &Frame) -> Result<Vec<Frame>> {
    let slice = |time: i64| match function {
        WindowFn::Sessions { .. } => time..time.saturating_add(1),
        WindowFn::Sliding { size, period, offset } => {
            let edge = |offset: i64| time.saturating_sub(time.saturating_sub(offset).rem_euclid(period));
            let (starts, ends) = (edge(offset), edge(offset.saturating_add(size)));
            starts.max(ends)..starts.min(ends).saturating_add(period)
        }
    };
    let (mut starts, mut known, mut current) = (Vec::new(), HashMap::new(), (0..0, 0));
    let part_of = |time: &i64| {
        if !current.0.contains(time) {
            let span = slice(*time);
            let part = *known.entry(span.start).or_insert(starts.len());
            starts.extend((part == starts.len()).then_some(*time));
            current = (span, part);
        }
        current.1
    };
    let parts = Vec::from_iter(frame.times.values().iter().map(part_of));
    let placed = |(part, frame): (usize, Frame)| {
        let (mut all, mut windows) = (Vec::new(), Vec::new());
        function.assign(starts[part], |window| all.push(window));
        iterable::put_count(&mut windows, all.len());
        all.iter().for_each(|window| window.write(&mut windows));
        (!all.is_empty()).then(|| Frame { place: Place { windows: windows.into(), ..frame.place }, ..frame })
    };
    Ok(frame.split(&parts, starts.len())?.into_iter().filter_map(placed).collect())
}

#[cfg(test)]
mod tests {
    use sponge_coders::WindowCodec;

    use super::*;

    #[test]
    fn each_row_gets_the_windows_that_it_would_get_alone() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..300 {
            let function = WindowFn::Sliding { size: rng.i64(1..30), period: rng.i64(1..30), offset: rng.i64(0..9) };
            let times = Vec::from_iter((0..50).map(|_| rng.i64(-60..60)));
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            times.iter().for_each(|&time| function.assign(time, |window| expected.push((time, window))));
            for frame in
                assign(function, &Frame { columns: vec![], times: times.into(), place: Place::GLOBAL }).unwrap()
            {
                for &time in frame.times.values() {
                    WindowCodec::Interval.for_each(&frame.place.windows, |window| found.push((time, window)));
                }
            }
            expected.sort();
            found.sort();
            assert_eq!(found, expected, "{function:?}");
        }
    }
}
