//! The parts of a join's condition that vector instructions can test.
//!
//! They work in single precision, and pass every pair that may match. The whole condition then decides.

use std::ops::Range;

use anyhow::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use sponge_rows::{Frame, Place};

use super::Ready;
use super::pairs::{Sparse, numbers};
use crate::Scope;

/// The most that are tested at once.
const MOST_BANDS: usize = 4;
/// The rows that are tested at once.
const LANES: usize = 16;
/// So many vectors are tested between two looks at whether any row has passed.
const STRIDE: usize = 4;
/// More than the relative error of any step in single precision.
const SLACK: f64 = 1.0 / (1 << 20) as f64;

/// A number of the left row, less a number of the right, is within `limits`.
pub(super) struct Band {
    sides: [Sparse; 2],
    limits: [f64; 2],
}

impl Band {
    /// Whether it has both limits, and so leaves few pairs.
    pub fn is_closed(&self) -> bool {
        self.limits.iter().all(|limit| limit.is_finite())
    }
}

/// The narrowest comes first. `sides` are the positions of the columns of each.
pub(super) fn bands(scope: &Scope, condition: &Expr, sides: &[Range<usize>; 2]) -> Result<Vec<Band>> {
    const ANY: f64 = f64::INFINITY;
    let mut found = Vec::new();
    for part in split_conjunction(condition) {
        match part {
            Expr::Between(it) if !it.negated => {
                found.extend([(&it.expr, &it.low, [0.0, ANY]), (&it.expr, &it.high, [-ANY, 0.0])])
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (op, difference(left), constant(scope, right)) {
                (Operator::Lt | Operator::LtEq, Some(it), Some(most)) => {
                    found.push((&it.left, &it.right, [-most, most]))
                }
                (Operator::Lt | Operator::LtEq, ..) => found.push((left, right, [-ANY, 0.0])),
                (Operator::Gt | Operator::GtEq, ..) => found.push((left, right, [0.0, ANY])),
                (Operator::Eq, ..) => found.push((left, right, [0.0, 0.0])),
                _ => {}
            },
            _ => {}
        }
    }
    found.sort_by(|a, b| (a.2[1] - a.2[0]).total_cmp(&(b.2[1] - b.2[0])));
    let are_apart = |left, right| scope.is_within(left, &sides[0]) && scope.is_within(right, &sides[1]);
    let mut bands = Vec::new();
    for (a, b, [low, high]) in found {
        let (left, right, limits) = match () {
            () if are_apart(a, b) => (a, b, [low, high]),
            () if are_apart(b, a) => (b, a, [-high, -low]),
            () => continue,
        };
        let sides = [Sparse::new(scope, &[*left.clone()])?, Sparse::new(scope, &[*right.clone()])?];
        if sides.iter().all(|side| side.exprs.fields[0].data_type().is_numeric()) && bands.len() < MOST_BANDS {
            bands.push(Band { sides, limits });
        }
    }
    Ok(bands)
}

/// The subtraction in `abs(a - b)`.
fn difference(expr: &Expr) -> Option<&BinaryExpr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    match &call.args[..] {
        [Expr::BinaryExpr(inner)] if call.name() == "abs" && inner.op == Operator::Minus => Some(inner),
        _ => None,
    }
}

fn constant(scope: &Scope, expr: &Expr) -> Option<f64> {
    let exprs = scope.compile(std::slice::from_ref(expr)).ok().filter(|_| matches!(expr, Expr::Literal(..)))?;
    numbers(&exprs.evaluate(&Frame::at(Vec::new(), 1, 0, &Place::GLOBAL)).ok()?[0]).ok()?.pop()
}

/// The numbers of every band, for all rows of both sides. NaN passes.
pub(super) struct Columns {
    sides: [Vec<Vec<f32>>; 2],
    limits: Vec<[f64; 2]>,
}

type Bounds = [[f32; 2]; MOST_BANDS];

impl Columns {
    pub fn new(bands: &[Band], ready: &Ready) -> Self {
        let column =
            |band: &Band, side: usize| band.sides[side].numbers(ready, side).iter().map(|&it| it as f32).collect();
        let sides = [0, 1].map(|side| bands.iter().map(|band| column(band, side)).collect());
        Self { sides, limits: bands.iter().map(|band| band.limits).collect() }
    }

    /// What the numbers of the other side must be within, to match this row.
    pub fn bounds(&self, side: usize, row: usize) -> Bounds {
        let mut bounds = Bounds::default();
        for ((bound, column), &[low, high]) in bounds.iter_mut().zip(&self.sides[side]).zip(&self.limits) {
            let (own, [low, high]) = (f64::from(column[row]), if side == 0 { [-high, -low] } else { [low, high] });
            let slack = |limit: f64| (own.abs() + limit.abs()) * SLACK + f64::from(f32::MIN_POSITIVE);
            *bound = [(own + low - slack(low)) as f32, (own + high + slack(high)) as f32];
        }
        bounds
    }

    /// Appends those of the `rows` of a side that are within `bounds`.
    pub fn scan(&self, side: usize, rows: Range<usize>, bounds: &Bounds, passed: &mut Vec<u32>) {
        let columns = &self.sides[side];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: this processor has the feature.
            return unsafe { scan_avx512(columns, rows, bounds, passed) };
        } else if is_x86_feature_detected!("avx2") {
            // SAFETY: this processor has the feature.
            return unsafe { scan_avx2(columns, rows, bounds, passed) };
        }
        scan(columns, rows, bounds, passed);
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn scan_avx512(columns: &[Vec<f32>], rows: Range<usize>, bounds: &Bounds, passed: &mut Vec<u32>) {
    use std::arch::x86_64::{_CMP_NGT_UQ, _CMP_NLT_UQ, _mm512_loadu_ps, _mm512_mask_cmp_ps_mask, _mm512_set1_ps};
    scan_by(columns, rows, bounds, passed, |numbers, [low, high], lanes| {
        // SAFETY: there are 16 numbers.
        let numbers = unsafe { _mm512_loadu_ps(numbers.as_ptr()) };
        let lanes = _mm512_mask_cmp_ps_mask::<_CMP_NLT_UQ>(lanes, numbers, _mm512_set1_ps(low));
        _mm512_mask_cmp_ps_mask::<_CMP_NGT_UQ>(lanes, numbers, _mm512_set1_ps(high))
    });
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn scan_avx2(columns: &[Vec<f32>], rows: Range<usize>, bounds: &Bounds, passed: &mut Vec<u32>) {
    use std::arch::x86_64::{_CMP_NGT_UQ, _CMP_NLT_UQ, _mm256_and_ps, _mm256_cmp_ps};
    use std::arch::x86_64::{_mm256_loadu_ps, _mm256_movemask_ps, _mm256_set1_ps};
    scan_by(columns, rows, bounds, passed, |numbers, [low, high], lanes| {
        let half = |from: usize| {
            // SAFETY: there are 8 numbers from 0 on, and from 8 on.
            let numbers = unsafe { _mm256_loadu_ps(numbers[from..].as_ptr()) };
            let above = _mm256_cmp_ps::<_CMP_NLT_UQ>(numbers, _mm256_set1_ps(low));
            let below = _mm256_cmp_ps::<_CMP_NGT_UQ>(numbers, _mm256_set1_ps(high));
            (_mm256_movemask_ps(_mm256_and_ps(above, below)) as u16) << from
        };
        lanes & (half(0) | half(8))
    });
}

fn scan(columns: &[Vec<f32>], rows: Range<usize>, bounds: &Bounds, passed: &mut Vec<u32>) {
    scan_by(columns, rows, bounds, passed, |numbers, limits, lanes| {
        lanes & (0..LANES).fold(0, |all, lane| all | u16::from(!is_outside(numbers[lane], limits)) << lane)
    });
}

#[inline(always)]
fn is_outside(number: f32, [low, high]: [f32; 2]) -> bool {
    (number < low) | (number > high)
}

/// `test` keeps those of a mask of lanes whose numbers are not outside of the limits. Inlined, so that it is compiled
/// for the features of each caller.
#[inline(always)]
fn scan_by(
    columns: &[Vec<f32>],
    rows: Range<usize>,
    bounds: &Bounds,
    passed: &mut Vec<u32>,
    test: impl Fn(&[f32; LANES], [f32; 2], u16) -> u16,
) {
    match columns {
        [] => passed.extend(rows.start as u32..rows.end as u32),
        [a] => scan_with([a], rows, *bounds, passed, test),
        [a, b] => scan_with([a, b], rows, *bounds, passed, test),
        [a, b, c] => scan_with([a, b, c], rows, *bounds, passed, test),
        [a, b, c, d, ..] => scan_with([a, b, c, d], rows, *bounds, passed, test),
    }
}

#[inline(always)]
fn scan_with<const N: usize>(
    columns: [&Vec<f32>; N],
    rows: Range<usize>,
    bounds: Bounds,
    passed: &mut Vec<u32>,
    test: impl Fn(&[f32; LANES], [f32; 2], u16) -> u16,
) {
    let strides = columns.map(|column| column[rows.clone()].as_chunks::<LANES>().0.as_chunks::<STRIDE>().0);
    for (index, first) in strides[0].iter().enumerate() {
        // The first band is the narrowest, and mostly leaves nothing for the others.
        let mut masks = [0; STRIDE];
        for (mask, numbers) in masks.iter_mut().zip(first) {
            *mask = test(numbers, bounds[0], u16::MAX);
        }
        if masks.iter().fold(0, |any, mask| any | mask) == 0 {
            continue;
        }
        for (vector, mut lanes) in masks.into_iter().enumerate() {
            for (strides, limits) in strides.iter().zip(bounds).skip(1) {
                lanes = test(&strides[index][vector], limits, lanes);
            }
            while lanes != 0 {
                passed.push((rows.start + (index * STRIDE + vector) * LANES) as u32 + lanes.trailing_zeros());
                lanes &= lanes - 1;
            }
        }
    }
    let passes = |&row: &usize| !(0..N).any(|band| is_outside(columns[band][row], bounds[band]));
    passed.extend((rows.start + strides[0].len() * STRIDE * LANES..rows.end).filter(passes).map(|row| row as u32));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pair_within_a_band_is_missed_with_any_instructions() {
        let mut rng = fastrand::Rng::with_seed(0);
        for scale in [1e-3, 1.0, 1e9, 1e300] {
            let exact =
                [(); 2].map(|()| Vec::from_iter((0..300).map(|_| scale + f64::from(rng.i32(-200..200)) / 10.0)));
            let sides = exact.each_ref().map(|numbers| vec![Vec::from_iter(numbers.iter().map(|&it| it as f32))]);
            let columns = Columns { sides, limits: vec![[-0.3, 1.1]] };
            for (side, row) in (0..600).map(|index| (index % 2, index / 2)) {
                let (bounds, mut chosen, mut portable) = (columns.bounds(side, row), Vec::new(), Vec::new());
                columns.scan(1 - side, 3..300, &bounds, &mut chosen);
                scan(&columns.sides[1 - side], 3..300, &bounds, &mut portable);
                assert_eq!(chosen, portable);
                let less = |other: usize| {
                    if side == 0 { exact[0][row] - exact[1][other] } else { exact[0][other] - exact[1][row] }
                };
                assert!(
                    (3..300).filter(|&it| (-0.3..=1.1).contains(&less(it))).all(|it| chosen.contains(&(it as u32)))
                );
                assert!(scale > 1.0 || chosen.len() < 60);
            }
        }
    }
}
