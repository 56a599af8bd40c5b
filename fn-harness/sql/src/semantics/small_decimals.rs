//! Adds and multiplies decimals whose values fit in 64 bits, as nearly all do. No result of those can overflow.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type};
use datafusion::logical_expr::Operator;

struct Operand<'a> {
    values: &'a Decimal128Array,
    is_scalar: bool,
}

impl<'a> Operand<'a> {
    fn of(datum: &'a dyn Datum) -> Option<Self> {
        let (values, is_scalar) = datum.get();
        let values = values.as_primitive_opt::<Decimal128Type>().filter(|it| !is_scalar || it.null_count() == 0)?;
        // With no branches, this runs on vectors.
        let excess = values.values().iter().fold(0, |excess, &value| excess | (value ^ i128::from(value as i64)));
        (excess == 0).then_some(Self { values, is_scalar })
    }

    /// What turns its values into those of a greater `scale`, if that is small too.
    fn factor(&self, scale: i8) -> Option<i128> {
        10_i64.checked_pow(u32::try_from(scale.checked_sub(self.values.scale())?).ok()?).map(i128::from)
    }
}

/// The result, of the type `result`. `None` where Arrow's kernels have to compute and check it.
pub(super) fn compute(operator: Operator, left: &dyn Datum, right: &dyn Datum, result: &DataType) -> Option<ArrayRef> {
    let DataType::Decimal128(_, scale) = *result else { return None };
    let (left, right) = (Operand::of(left)?, Operand::of(right)?);
    let values = match operator {
        Operator::Multiply if left.values.scale().checked_add(right.values.scale()) == Some(scale) => {
            combine(&left, &right, |a, b| a * b)
        }
        Operator::Plus | Operator::Minus => {
            let sign = if operator == Operator::Plus { 1 } else { -1 };
            let (of_left, of_right) = (left.factor(scale)?, sign * right.factor(scale)?);
            combine(&left, &right, |a, b| a * of_left + b * of_right)
        }
        _ => return None,
    };
    Some(Arc::new(values.with_data_type(result.clone())))
}

fn combine(left: &Operand<'_>, right: &Operand<'_>, operation: impl Fn(i128, i128) -> i128) -> Decimal128Array {
    let narrow = |a: i128, b: i128| operation(i128::from(a as i64), i128::from(b as i64));
    let (a, b) = (left.values, right.values);
    match (left.is_scalar, right.is_scalar) {
        (true, false) => b.unary(|value| narrow(a.value(0), value)),
        (false, true) => a.unary(|value| narrow(value, b.value(0))),
        _ => {
            let values = a.values().iter().zip(b.values()).map(|(&a, &b)| narrow(a, b));
            Decimal128Array::new(values.collect(), NullBuffer::union(a.nulls(), b.nulls()))
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Scalar;
    use arrow::compute::kernels::numeric;

    use super::*;

    #[test]
    fn results_are_those_of_arrow() {
        let (mut rng, mut computed) = (fastrand::Rng::with_seed(0), 0);
        for _ in 0..3000 {
            let mut operand = || -> Box<dyn Datum> {
                let (is_scalar, digits) = (rng.u8(..3) == 0, rng.u8(1..=20));
                let most = 10_i128.pow(digits.into()) - 1;
                let mut value = || Some(rng.choice([most, -most, most / 7, 0]).unwrap()).filter(|_| rng.u8(..9) > 0);
                let values = Decimal128Array::from_iter((0..if is_scalar { 1 } else { 4 }).map(|_| value()));
                let values = values.with_precision_and_scale(digits, rng.i8(0..=digits.min(19) as i8)).unwrap();
                if is_scalar { Box::new(Scalar::new(values)) } else { Box::new(values) }
            };
            let (left, right) = (&*operand(), &*operand());
            let kernels = [
                (Operator::Plus, numeric::add(left, right)),
                (Operator::Minus, numeric::sub(left, right)),
                (Operator::Multiply, numeric::mul(left, right)),
            ];
            for (operator, expected) in kernels {
                let Ok(expected) = expected else { continue };
                if let Some(found) = compute(operator, left, right, expected.data_type()) {
                    assert_eq!(&found, &expected);
                    let found = found.as_primitive::<Decimal128Type>();
                    found.validate_decimal_precision(found.precision()).unwrap();
                    computed += 1;
                }
            }
        }
        assert!(computed > 5000);
    }
}
