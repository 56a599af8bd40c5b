//! `sum` and `avg` that fail where DataFusion's would wrap. Their states have the same columns as DataFusion's.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, BooleanArray, PrimitiveArray, downcast_primitive};
use arrow::compute::{nullif, sum_checked};
use arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, DataType, FieldRef, UInt64Type};
use arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err, not_impl_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator, ReversedUDAF,
    Signature, WindowFunctionDefinition,
};
use datafusion::physical_expr::NullState;

use super::arithmetic::check_precision;

/// Replaces the function at the top of `expr`, if it adds values that could wrap.
pub(super) fn check(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let (function, arguments) = match &mut expr {
        Expr::AggregateFunction(call) => (&mut call.func, &call.params.args),
        Expr::WindowFunction(call) => {
            let call = &mut **call;
            let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun else { return Ok(expr) };
            (function, &call.params.args)
        }
        _ => return Ok(expr),
    };
    // Other averages add floats, or decimals with digits to spare.
    let could_wrap = match (function.name(), &arguments[..]) {
        ("sum", [argument]) => !argument.get_type(schema)?.is_floating(),
        ("avg", [argument]) => matches!(argument.get_type(schema)?, DataType::Duration(_)),
        _ => false,
    };
    if could_wrap {
        *function = Arc::new(Checked(function.clone()).into());
    }
    Ok(expr)
}

fn overflow(data_type: &DataType) -> ArrowError {
    ArrowError::ArithmeticOverflow(format!("a sum does not fit {data_type}"))
}

/// Holds the function that it replaces.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Arc<AggregateUDF>);

impl Checked {
    fn is_average(&self) -> bool {
        self.name() == "avg"
    }
}

impl AggregateUDFImpl for Checked {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let data_type = args.return_type().clone();
        if args.is_distinct {
            return Ok(Box::new(DistinctSum { values: self.0.accumulator(args)?, data_type }));
        }
        total(&data_type, self.is_average())
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let data_type = args.return_type().clone();
        if args.is_distinct {
            return Ok(Box::new(DistinctSum { values: self.0.create_sliding_accumulator(args)?, data_type }));
        }
        total(&data_type, self.is_average())
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct && !self.is_average()
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let data_type = args.return_type();
        macro_rules! of {
            ($arrow:ty) => {
                Ok(Box::new(Sums::<$arrow> { sums: Vec::new(), seen: NullState::new(), data_type: data_type.clone() }))
            };
        }
        downcast_primitive!(data_type => (of), other => not_impl_err!("a sum of {other}"))
    }
}

fn total(data_type: &DataType, is_average: bool) -> Result<Box<dyn Accumulator>> {
    macro_rules! of {
        ($arrow:ty) => {
            Ok(Box::new(Total::<$arrow> {
                sum: Default::default(),
                count: 0,
                data_type: data_type.clone(),
                is_average,
            }))
        };
    }
    downcast_primitive!(data_type => (of), other => not_impl_err!("a sum of {other}"))
}

/// The sum or the average of one group, or of a frame of a window function.
#[derive(Debug)]
struct Total<T: ArrowPrimitiveType> {
    sum: T::Native,
    count: u64,
    data_type: DataType,
    is_average: bool,
}

impl<T: ArrowPrimitiveType> Total<T> {
    fn add(&mut self, column: &ArrayRef) -> Result<()> {
        let sum = sum_checked(column.as_primitive::<T>()).and_then(|it| self.sum.add_checked(it.unwrap_or_default()));
        self.sum = sum.map_err(|_| overflow(&self.data_type))?;
        Ok(())
    }

    /// Null if it has no values.
    fn scalar(&self, value: T::Native) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<T>((self.count > 0).then_some(value), &self.data_type)
    }
}

fn count(column: &ArrayRef) -> u64 {
    (column.len() - column.null_count()) as u64
}

impl<T: ArrowPrimitiveType + Debug> Accumulator for Total<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count += count(&values[0]);
        self.add(&values[0])
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count -= count(&values[0]);
        for value in values[0].as_primitive::<T>().iter().flatten() {
            self.sum = self.sum.sub_checked(value).map_err(|_| overflow(&self.data_type))?;
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let sum = self.scalar(self.sum)?;
        Ok(if self.is_average { vec![self.count.into(), sum] } else { vec![sum] })
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let [counts, sums] = states else { return self.update_batch(states) };
        self.count += arrow::compute::sum(counts.as_primitive::<UInt64Type>()).unwrap_or(0);
        self.add(sums)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.is_average && self.count > 0 {
            return self.scalar(self.sum.div_checked(T::Native::usize_as(self.count as usize))?);
        }
        let sum = self.scalar(self.sum)?;
        if self.data_type.is_decimal() {
            check_precision(sum.to_array()?)?;
        }
        Ok(sum)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// Leaves the set of values to DataFusion's accumulator, whose state is a list of them.
#[derive(Debug)]
struct DistinctSum {
    values: Box<dyn Accumulator>,
    data_type: DataType,
}

impl Accumulator for DistinctSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.update_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.values.supports_retract_batch()
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.retract_batch(values)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.values.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.values.merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let [ScalarValue::List(list)] = &self.values.state()?[..] else {
            return internal_err!("the state of a distinct sum is no list");
        };
        let mut sum = total(&self.data_type, false)?;
        sum.update_batch(&[list.value(0)])?;
        sum.evaluate()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.size()
    }
}

/// The sum of each group.
struct Sums<T: ArrowPrimitiveType> {
    sums: Vec<T::Native>,
    seen: NullState,
    data_type: DataType,
}

impl<T: ArrowPrimitiveType + Send> Sums<T> {
    fn take(&mut self, groups: EmitTo) -> ArrayRef {
        let sums = PrimitiveArray::<T>::new(groups.take_needed(&mut self.sums).into(), self.seen.build(groups));
        Arc::new(sums.with_data_type(self.data_type.clone()))
    }
}

impl<T: ArrowPrimitiveType + Send> GroupsAccumulator for Sums<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.resize(group_count, T::Native::ZERO);
        let (sums, mut has_overflowed) = (&mut self.sums[..], false);
        self.seen.accumulate(groups, values[0].as_primitive::<T>(), filter, group_count, |group, value| {
            match sums[group].add_checked(value) {
                Ok(sum) => sums[group] = sum,
                Err(_) => has_overflowed = true,
            }
        });
        if has_overflowed { Err(overflow(&self.data_type).into()) } else { Ok(()) }
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.take(groups)])
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        Ok(check_precision(self.take(groups))?)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let column = arrow::compute::cast(&values[0], &self.data_type)?;
        let Some(filter) = filter else { return Ok(vec![column]) };
        let left_out = BooleanArray::from_iter(filter.iter().map(|passes| Some(passes != Some(true))));
        Ok(vec![nullif(&column, &left_out)?])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<T::Native>() + self.seen.size()
    }
}
