//! The arithmetic of a join's condition that is no band, as steps on vectors.
//!
//! DataFusion works out what depends on one row alone. The steps combine those numbers in double precision, and round
//! as the type of each result would. What they cannot know, such as a null or an overflow, is NaN, which passes. So no
//! pair that matches is missed, and the whole condition then decides.

use std::ops::Range;

use anyhow::Result;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::Ready;
use super::pairs::Sparse;
use crate::Scope;

/// The rows that go through the steps together, while all their results fit the fastest cache.
const LANES: usize = 256;
const MOST_STEPS: usize = 64;

/// A condition is a number too: it cannot hold if that is below 0.
#[derive(Clone, Copy, PartialEq)]
enum Function {
    Add,
    Subtract,
    Multiply,
    Divide,
    Same,
    Negate,
    Abs,
    Sqrt,
    Equal,
    And,
    Or,
}

/// The numbers that a type has.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Double,
    Single,
    /// Those whose size is below this.
    Whole(f64),
}

impl Fit {
    fn of(data_type: &DataType) -> Option<Self> {
        let bits = match data_type {
            DataType::Float64 => return Some(Self::Double),
            DataType::Float32 => return Some(Self::Single),
            DataType::Int8 => 7,
            DataType::Int16 => 15,
            DataType::Int32 => 31,
            DataType::Int64 => f64::MANTISSA_DIGITS,
            _ => return None,
        };
        Some(Self::Whole((1u64 << bits) as f64))
    }

    #[inline(always)]
    fn apply(self, number: f64) -> f64 {
        match self {
            Self::Double => number,
            Self::Single => f64::from(number as f32),
            // The sum turns -0 into 0.
            Self::Whole(limit) if number.abs() < limit => number + 0.0,
            Self::Whole(_) => f64::NAN,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Operand {
    Leaf(usize),
    Step(usize),
}

#[derive(PartialEq)]
struct Step {
    function: Function,
    operands: [Operand; 2],
    fit: Fit,
}

/// A number that depends on the row of one side alone.
struct Leaf {
    expr: Expr,
    side: usize,
    fit: Fit,
    compiled: Sparse,
}

pub(super) struct Formula {
    leaves: Vec<Leaf>,
    /// The last is the condition.
    steps: Vec<Step>,
}

struct Lowering<'a> {
    scope: &'a Scope,
    sides: [Range<usize>; 2],
    formula: Formula,
}

impl Lowering<'_> {
    fn step(&mut self, function: Function, operands: [Operand; 2], fit: Fit) -> Operand {
        let (step, steps) = (Step { function, operands, fit }, &mut self.formula.steps);
        Operand::Step(steps.iter().position(|known| *known == step).unwrap_or_else(|| {
            steps.push(step);
            steps.len() - 1
        }))
    }

    fn number(&mut self, expr: &Expr) -> Option<Operand> {
        let fit_of = |expr| Fit::of(&self.scope.type_of(expr).ok()?);
        let (fit, leaves) = (fit_of(expr)?, &mut self.formula.leaves);
        if let Some(side) = self.sides.iter().position(|columns| self.scope.is_within(expr, columns)) {
            if leaves.iter().all(|leaf| leaf.expr != *expr) {
                let compiled = Sparse::new(self.scope, std::slice::from_ref(expr)).ok()?;
                leaves.push(Leaf { expr: expr.clone(), side, fit, compiled });
            }
            return leaves.iter().position(|leaf| leaf.expr == *expr).map(Operand::Leaf);
        }
        let is_float = |fit| !matches!(fit, Fit::Whole(_));
        let (function, a, b) = match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Plus => (Function::Add, &**left, Some(right)),
                Operator::Minus => (Function::Subtract, &**left, Some(right)),
                Operator::Multiply => (Function::Multiply, &**left, Some(right)),
                Operator::Divide if is_float(fit) => (Function::Divide, &**left, Some(right)),
                _ => return None,
            },
            Expr::Negative(inner) => (Function::Negate, &**inner, None),
            Expr::Cast(cast) if is_float(fit) || !is_float(fit_of(&cast.expr)?) => (Function::Same, &*cast.expr, None),
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("abs", [inner]) => (Function::Abs, inner, None),
                ("sqrt", [inner]) => (Function::Sqrt, inner, None),
                _ => return None,
            },
            _ => return None,
        };
        let a = self.number(a)?;
        let b = b.map_or(Some(a), |b| self.number(b))?;
        Some(self.step(function, [a, b], fit))
    }

    fn compare(&mut self, function: Function, a: &Expr, b: &Expr) -> Option<Operand> {
        let operands = [self.number(a)?, self.number(b)?];
        Some(self.step(function, operands, Fit::Double))
    }

    /// `None` if it may hold for any pair.
    fn condition(&mut self, expr: &Expr) -> Option<Operand> {
        let (function, parts) = match expr {
            Expr::Between(it) if !it.negated => {
                let above = self.compare(Function::Subtract, &it.expr, &it.low);
                (Function::And, [above, self.compare(Function::Subtract, &it.high, &it.expr)])
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Gt | Operator::GtEq => return self.compare(Function::Subtract, left, right),
                Operator::Lt | Operator::LtEq => return self.compare(Function::Subtract, right, left),
                Operator::Eq => return self.compare(Function::Equal, left, right),
                Operator::And => (Function::And, [self.condition(left), self.condition(right)]),
                Operator::Or => (Function::Or, [self.condition(left), self.condition(right)]),
                _ => return None,
            },
            _ => return None,
        };
        match parts {
            [Some(a), Some(b)] => Some(self.step(function, [a, b], Fit::Double)),
            [a, b] => a.or(b).filter(|_| function == Function::And),
        }
    }
}

impl Formula {
    /// `sides` are the positions of the columns of each.
    pub fn new(scope: &Scope, condition: Expr, sides: [Range<usize>; 2]) -> Result<Option<Self>> {
        let mut lowering = Lowering { scope, sides, formula: Self { leaves: Vec::new(), steps: Vec::new() } };
        let Some(Operand::Step(last)) = lowering.condition(&scope.coerce(condition)?) else { return Ok(None) };
        lowering.formula.steps.truncate(last + 1);
        Ok((last < MOST_STEPS).then_some(lowering.formula))
    }

    pub fn over(&self, ready: &Ready) -> Numbers<'_> {
        let column = |leaf: &Leaf| {
            Vec::from_iter(leaf.compiled.numbers(ready, leaf.side).into_iter().map(|number| leaf.fit.apply(number)))
        };
        Numbers { formula: self, columns: self.leaves.iter().map(column).collect() }
    }
}

/// Those of each leaf, for all rows of its side.
pub(super) struct Numbers<'a> {
    formula: &'a Formula,
    columns: Vec<Vec<f64>>,
}

/// Room for the results of a step.
#[derive(Clone)]
#[repr(align(64))]
pub(super) struct Register([f64; LANES]);

impl Numbers<'_> {
    pub fn registers(&self) -> Vec<Register> {
        vec![Register([0.0; LANES]); self.formula.steps.len()]
    }

    /// Appends those of the `others` that may match a `row` of the opposite `side`.
    pub fn scan(&self, probe: (usize, usize), others: Range<usize>, registers: &mut [Register], passed: &mut Vec<u32>) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: this processor has the feature.
            return unsafe { self.scan_avx512(probe, others, registers, passed) };
        } else if is_x86_feature_detected!("avx2") {
            // SAFETY: this processor has the feature.
            return unsafe { self.scan_avx2(probe, others, registers, passed) };
        }
        self.scan_any(probe, others, registers, passed);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    fn scan_avx512(&self, probe: (usize, usize), others: Range<usize>, room: &mut [Register], passed: &mut Vec<u32>) {
        self.scan_any(probe, others, room, passed);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn scan_avx2(&self, probe: (usize, usize), others: Range<usize>, room: &mut [Register], passed: &mut Vec<u32>) {
        self.scan_any(probe, others, room, passed);
    }

    /// Inlined, so that it is compiled for the features of each caller.
    #[inline(always)]
    fn scan_any(
        &self,
        (side, row): (usize, usize),
        others: Range<usize>,
        room: &mut [Register],
        passed: &mut Vec<u32>,
    ) {
        let Formula { leaves, steps } = self.formula;
        for start in others.clone().step_by(LANES) {
            let count = LANES.min(others.end - start);
            for (index, step) in steps.iter().enumerate() {
                let (done, rest) = room.split_at_mut(index);
                let value = |operand| match operand {
                    Operand::Step(earlier) => Value::Each(&done[earlier].0[..count]),
                    Operand::Leaf(leaf) if leaves[leaf].side == side => Value::All(self.columns[leaf][row]),
                    Operand::Leaf(leaf) => Value::Each(&self.columns[leaf][start..start + count]),
                };
                step.run([value(step.operands[0]), value(step.operands[1])], &mut rest[0].0[..count]);
            }
            let (verdicts, fails) = (&room[steps.len() - 1].0[..count], |verdict: &f64| *verdict < 0.0);
            if !verdicts.iter().fold(true, |all, verdict| all & fails(verdict)) {
                passed.extend(verdicts.iter().zip(start as u32..).filter(|(it, _)| !fails(it)).map(|(_, row)| row));
            }
        }
    }
}

enum Value<'a> {
    All(f64),
    Each(&'a [f64]),
}

impl Step {
    #[inline(always)]
    fn run(&self, values: [Value<'_>; 2], out: &mut [f64]) {
        match self.function {
            Function::Add => self.fitted(values, out, |a, b| a + b),
            Function::Subtract => self.fitted(values, out, |a, b| a - b),
            Function::Multiply => self.fitted(values, out, |a, b| a * b),
            Function::Divide => self.fitted(values, out, |a, b| a / b),
            Function::Same => self.fitted(values, out, |a, _| a),
            Function::Negate => self.fitted(values, out, |a, _| -a),
            Function::Abs => self.fitted(values, out, |a, _| a.abs()),
            Function::Sqrt => self.fitted(values, out, |a, _| a.sqrt()),
            Function::Equal => each(values, out, |a, b| -(a - b).abs()),
            Function::And => each(values, out, |a, b| if a < 0.0 { a } else { b }),
            Function::Or => each(values, out, |a, b| if a < 0.0 { b } else { a }),
        }
    }

    /// Each kind of number gets a loop of its own.
    #[inline(always)]
    fn fitted(&self, values: [Value<'_>; 2], out: &mut [f64], function: impl Fn(f64, f64) -> f64) {
        match self.fit {
            Fit::Double => each(values, out, function),
            Fit::Single => each(values, out, |a, b| Fit::Single.apply(function(a, b))),
            Fit::Whole(limit) => each(values, out, |a, b| Fit::Whole(limit).apply(function(a, b))),
        }
    }
}

#[inline(always)]
fn each(values: [Value<'_>; 2], out: &mut [f64], function: impl Fn(f64, f64) -> f64) {
    match values {
        [Value::All(a), Value::All(b)] => out.fill(function(a, b)),
        [Value::All(a), Value::Each(b)] => out.iter_mut().zip(b).for_each(|(out, &b)| *out = function(a, b)),
        [Value::Each(a), Value::All(b)] => out.iter_mut().zip(a).for_each(|(out, &a)| *out = function(a, b)),
        [Value::Each(a), Value::Each(b)] => {
            out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (&a, &b))| *out = function(a, b))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, BooleanArray, Float32Array, Int32Array, Int64Array};
    use arrow::datatypes::{Field, Schema};
    use sponge_rows::{Frame, Place};

    use super::super::pairs::Picks;
    use super::*;
    use crate::Exprs;
    use crate::in_order::Input;

    const ROWS: usize = 300;

    /// Small numbers, with nulls and the extremes of each type among them.
    fn side(rng: &mut fastrand::Rng, names: [&str; 3]) -> (Schema, Input) {
        fn draw<T: Copy>(rng: &mut fastrand::Rng, usual: fn(i32) -> T, rare: &[T]) -> Vec<Option<T>> {
            let one = |_| {
                if rng.u8(..32) == 0 {
                    rare.get(rng.usize(..=rare.len())).copied()
                } else {
                    Some(usual(rng.i32(-40..40)))
                }
            };
            (0..ROWS).map(one).collect()
        }
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int32Array::from(draw(rng, |n| n, &[i32::MIN + 99, i32::MAX, 65_536, (1 << 24) + 1]))),
            Arc::new(Float32Array::from(draw(rng, |n| n as f32 / 10.0, &[f32::NAN, f32::INFINITY, -0.0, 1e30]))),
            Arc::new(Int64Array::from(draw(rng, i64::from, &[i64::MAX, 1 << 53, (1 << 53) + 1, 1 << 32]))),
        ];
        let fields = names.iter().zip(&columns).map(|(name, it)| Field::new(*name, it.data_type().clone(), true));
        let schema = Schema::new(Vec::from_iter(fields));
        (schema, Input { rows: Frame::at(columns, ROWS, 0, &Place::GLOBAL), kept: 0, groups: Vec::new() })
    }

    /// A pair whose arithmetic overflows does not meet the condition.
    fn verdicts(condition: &Exprs, pairs: &Frame) -> Vec<bool> {
        match (condition.test(pairs), pairs.len() / 2) {
            (Ok(verdicts), _) => verdicts.values().iter().collect(),
            (Err(_), 0) => vec![false],
            (Err(_), half) => [pairs.slice(0, half), pairs.slice(half, pairs.len() - half)]
                .map(|it| verdicts(condition, &it))
                .concat(),
        }
    }

    #[test]
    fn no_pair_that_meets_the_condition_is_missed_and_few_others_pass() {
        let mut rng = fastrand::Rng::with_seed(0);
        let [(left, first), (right, second)] = [["x", "y", "z"], ["a", "b", "c"]].map(|names| side(&mut rng, names));
        let scope = Scope::of_tables(&[("left", &left), ("right", &right)]).unwrap();
        let ready = Ready { inputs: vec![first, second], ..Ready::default() };
        let mut all = Picks::new(2);
        (0..ROWS * ROWS).for_each(|pair| all.push(0, (pair / ROWS) as u32, (pair % ROWS) as u32, 0));
        for text in [
            "(x - a) * (x - a) + (y - b) * (y - b) <= 100",
            "sqrt((y - b) * (y - b) + abs(y * b)) < 0.7",
            "y + b = CAST(0.3 AS FLOAT) OR z - c = 1",
            "-(z * c) BETWEEN x AND a + 1",
            "y / (x * a) > 1 AND CAST(x AS VARCHAR) <> CAST(a AS VARCHAR)",
            "(x + a) % 7 <> 0 AND x * a >= 900",
        ] {
            let condition = scope.parse(text).unwrap();
            let whole = Sparse::new(&scope, std::slice::from_ref(&condition)).unwrap();
            let exact = BooleanArray::from(verdicts(&whole.exprs, &whole.gather(&ready, &all).unwrap()));
            let formula = Formula::new(&scope, condition, [0..3, 3..6]).unwrap().expect(text);
            let (numbers, mut count) = (formula.over(&ready), 0);
            for (side, row) in (0..2 * ROWS).map(|index| (index % 2, index / 2)) {
                let (mut chosen, mut portable, room) = (Vec::new(), Vec::new(), &mut numbers.registers());
                numbers.scan((side, row), 0..ROWS, room, &mut chosen);
                numbers.scan_any((side, row), 0..ROWS, room, &mut portable);
                assert_eq!(chosen, portable);
                let meets =
                    |&other: &usize| exact.value(if side == 0 { row * ROWS + other } else { other * ROWS + row });
                assert!((0..ROWS).filter(meets).all(|other| chosen.contains(&(other as u32))), "{text}");
                count += chosen.len();
            }
            assert!(exact.true_count() > 0 && count / 2 < exact.true_count() + ROWS * ROWS / 4, "{text}");
        }
        for text in ["x / a = 1", "x < a OR x % a = 0", "NOT x < a", "x + a < random()"] {
            assert!(Formula::new(&scope, scope.parse(text).unwrap(), [0..3, 3..6]).unwrap().is_none(), "{text}");
        }
    }
}
