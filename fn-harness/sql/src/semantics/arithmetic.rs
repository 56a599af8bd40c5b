//! Integer and decimal arithmetic that fails where DataFusion's operators would wrap or exceed their precision.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, lit, when,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr_common::datum;

use super::small_decimals;

/// Replaces the top of `expr`, if it is arithmetic that could overflow in silence.
pub(super) fn check(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_integer = |operand: &Expr| operand.get_type(schema).map(|it| it.is_integer());
    let needs_check = match &expr {
        Expr::Negative(operand) => is_integer(operand)?,
        // Arrow checks times, and the division of integers.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus | Operator::Multiply, right }) => {
            (is_integer(left)? && is_integer(right)?) || expr.get_type(schema)?.is_decimal()
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Divide, .. }) => expr.get_type(schema)?.is_decimal(),
        _ => false,
    };
    if !needs_check {
        return Ok(Transformed::no(expr));
    }
    let result = expr.get_type(schema)?;
    let (operator, left, right) = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => (op, *left, *right),
        Expr::Negative(operand) => (Operator::Minus, Expr::Literal(ScalarValue::new_zero(&result)?, None), *operand),
        other => return Ok(Transformed::no(other)),
    };
    let checked = Checked { operator, result, signature: Signature::any(2, Volatility::Immutable) };
    Ok(Transformed::yes(ScalarUDF::from(checked).call(vec![left, right])))
}

/// `to_timestamp` would turn a float that is out of range into the year 2262. A cast of its nanoseconds fails instead.
pub(super) fn check_seconds(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    if let Expr::ScalarFunction(call) = &mut expr
        && let ("to_timestamp", [seconds]) = (call.func.name(), &mut call.args[..])
        && seconds.get_type(schema)?.is_floating()
    {
        let nanos = cast(cast(seconds.clone(), DataType::Float64) * lit(1e9), DataType::Int64);
        *seconds = when(nanos.is_not_null(), seconds.clone()).end()?;
    }
    Ok(expr)
}

/// Arrow's kernels notice when a decimal outgrows its bits, but not its digits.
pub(super) fn check_precision(column: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let verdict = match *column.data_type() {
        DataType::Decimal32(digits, _) => column.as_primitive::<Decimal32Type>().validate_decimal_precision(digits),
        DataType::Decimal64(digits, _) => column.as_primitive::<Decimal64Type>().validate_decimal_precision(digits),
        DataType::Decimal128(digits, _) => column.as_primitive::<Decimal128Type>().validate_decimal_precision(digits),
        DataType::Decimal256(digits, _) => column.as_primitive::<Decimal256Type>().validate_decimal_precision(digits),
        _ => Ok(()),
    };
    let overflow =
        |_| ArrowError::ArithmeticOverflow(format!("a result has too many digits for {}", column.data_type()));
    verdict.map_err(overflow)?;
    Ok(column)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    result: DataType,
    signature: Signature,
}

impl Checked {
    fn evaluate(&self, left: &ColumnarValue, right: &ColumnarValue) -> Result<ColumnarValue> {
        let kernel: fn(&dyn Datum, &dyn Datum) -> _ = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            Operator::Multiply => numeric::mul,
            _ => numeric::div,
        };
        datum::apply(left, right, |left, right| {
            match small_decimals::compute(self.operator, left, right, &self.result) {
                Some(result) => Ok(result),
                None => check_precision(kernel(left, right)?),
            }
        })
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            Operator::Multiply => "checked_multiply",
            _ => "checked_divide",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Field::new(self.name(), self.result.clone(), is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = take_function_args(self.name(), &call.args)?;
        self.evaluate(left, right)
    }
}

/// Runs before the optimizer folds constants, which it does with the operators that wrap. It changes no plan.
#[derive(Debug)]
pub(crate) struct RefuseConstantOverflow;

impl OptimizerRule for RefuseConstantOverflow {
    fn name(&self) -> &str {
        "refuse_constant_overflow"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let schema = Arc::new(merge_schema(&plan.inputs()));
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
        plan.apply_expressions(|expr| {
            let checked = expr.clone().transform_up(|expr| check(expr, &schema))?;
            if checked.transformed {
                // The simplifier leaves a call on constants as it is if that fails.
                simplifier.simplify(checked.data)?.apply(evaluate_if_constant)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Transformed::no(plan))
    }
}

fn evaluate_if_constant(expr: &Expr) -> Result<TreeNodeRecursion> {
    if let Expr::ScalarFunction(call) = expr
        && let Some(checked) = call.func.inner().downcast_ref::<Checked>()
        && let [Expr::Literal(left, _), Expr::Literal(right, _)] = &call.args[..]
    {
        checked.evaluate(&left.clone().into(), &right.clone().into())?;
    }
    Ok(TreeNodeRecursion::Continue)
}
