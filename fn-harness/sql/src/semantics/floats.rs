//! Gives equal floats the same bits before they are compared, sorted or hashed.
//!
//! As in PostgreSQL, `-0.0` equals `0.0`, and all NaNs are one value that is greater than any number. Arrow goes by
//! bits, and the NaN that x86 makes of `0.0 / 0.0` has another sign than the NaN of an SDK.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use datafusion::common::float_semantics::has_float_leaf;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

/// The functions, of any kind, whose results depend on comparing their arguments.
const COMPARING: &[&str] = &[
    "approx_distinct",
    "array_distinct",
    "array_except",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_intersect",
    "array_max",
    "array_min",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "array_remove_n",
    "array_sort",
    "array_union",
    "greatest",
    "least",
    "max",
    "median",
    "min",
    "nullif",
];

/// The same value, with one pattern of bits for all floats that are equal.
pub(crate) fn canonical(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(match expr {
        _ if !has_float_leaf(&expr.get_type(schema)?) => expr,
        Expr::Literal(value, metadata) => Expr::Literal(canonical_scalar(&value)?, metadata),
        _ => ScalarUDF::from(Canonical(Signature::any(1, Volatility::Immutable))).call(vec![expr]),
    })
}

/// Makes canonical whatever the top of `expr` compares.
pub(super) fn compare_canonically(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut compared: Vec<&mut Expr> = Vec::new();
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr { op, .. }) if is_comparison(*op) => return all_operands(expr, schema),
        Expr::Between(_) | Expr::InList(_) => return all_operands(expr, schema),
        Expr::ScalarFunction(call) if COMPARING.contains(&call.name()) => compared.extend(&mut call.args),
        Expr::Case(case) => {
            if let Some(subject) = &mut case.expr {
                compared.push(subject);
                compared.extend(case.when_then_expr.iter_mut().map(|(when, _)| &mut **when));
            }
        }
        Expr::AggregateFunction(call) => {
            if call.params.distinct || COMPARING.contains(&call.func.name()) {
                compared.extend(&mut call.params.args);
            }
            compared.extend(call.params.order_by.iter_mut().map(|by| &mut by.expr));
        }
        Expr::WindowFunction(call) => {
            let call = &mut **call;
            if call.params.distinct || COMPARING.contains(&call.fun.name()) {
                compared.extend(&mut call.params.args);
            }
            compared.extend(&mut call.params.partition_by);
            compared.extend(call.params.order_by.iter_mut().map(|by| &mut by.expr));
        }
        _ => {}
    }
    for operand in compared {
        *operand = canonical(std::mem::take(operand), schema)?;
    }
    Ok(expr)
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn all_operands(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.map_children(|operand| canonical(operand, schema).map(Transformed::yes))?.data)
}

fn canonical_scalar(value: &ScalarValue) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&canonical_column(&value.to_array()?)?, 0)
}

fn canonical_column(column: &ArrayRef) -> Result<ArrayRef> {
    // Most columns need no change. The test for that has no branches, so that it runs on vectors.
    macro_rules! floats {
        ($arrow:ty, $native:ty) => {{
            let floats = column.as_primitive::<$arrow>();
            let is_odd = |float: $native| float.is_nan() | (float.to_bits() == (-0.0 as $native).to_bits());
            match floats.values().iter().fold(false, |any, &float| any | is_odd(float)) {
                true => Arc::new(floats.unary::<_, $arrow>(|it| if it.is_nan() { <$native>::NAN } else { it + 0.0 })),
                false => column.clone(),
            }
        }};
    }
    Ok(match column.data_type() {
        DataType::Float32 => floats!(Float32Type, f32),
        DataType::Float64 => floats!(Float64Type, f64),
        nested if has_float_leaf(nested) => {
            let (data, mut children) = (column.to_data(), Vec::new());
            for child in data.child_data() {
                children.push(canonical_column(&make_array(child.clone()))?.to_data());
            }
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => column.clone(),
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Canonical(Signature);

impl ScalarUDFImpl for Canonical {
    fn name(&self) -> &str {
        "canonical"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(args.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &call.args[0] {
            ColumnarValue::Array(column) => canonical_column(column)?.into(),
            ColumnarValue::Scalar(value) => canonical_scalar(value)?.into(),
        })
    }
}
