//! Functions whose values do not follow from their arguments: `now()`, `random()` and their kin.
//!
//! DataFusion replaces `now()` by a constant when it plans a query, which a stream does only once. Here the expansion
//! of a transform says what the clock is, and learns whether any of its expressions has read it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use chrono::{DateTime, Utc};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// What to evaluate for a call of a function that is not immutable.
pub(super) fn bind(call: ScalarFunction) -> Result<Expr> {
    let reads_clock = call.func.signature().volatility == Volatility::Stable;
    Ok(match sponge_native::note_unrepeatable_call(call.name(), reads_clock) {
        _ if !reads_clock => Expr::ScalarFunction(call),
        Some(time) => Expr::Literal(value_at(&call.func, time)?, None),
        None => {
            let live = Live { function: call.func, signature: Signature::nullary(Volatility::Volatile) };
            ScalarUDF::from(live).call(Vec::new())
        }
    })
}

fn value_at(function: &ScalarUDF, time: DateTime<Utc>) -> Result<ScalarValue> {
    let context = SimplifyContext::builder().with_query_execution_start_time(Some(time)).build();
    match function.simplify(Vec::new(), &context)? {
        ExprSimplifyResult::Simplified(Expr::Literal(value, _)) => Ok(value),
        _ => internal_err!("{} does not follow from the time", function.name()),
    }
}

/// `now()` in microseconds, as Beam's instants are. In nanoseconds, comparing it with a year after 2262 would fail.
pub(crate) fn now_in_micros(now: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    Arc::new(NowInMicros(now).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct NowInMicros(Arc<ScalarUDF>);

impl ScalarUDFImpl for NowInMicros {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Timestamp(TimeUnit::Microsecond, None))
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(self.name(), self.return_type(&[])?, false).into())
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let Some(time) = context.query_execution_start_time() else { return Ok(ExprSimplifyResult::Original(args)) };
        let now = ScalarValue::TimestampMicrosecond(Some(time.timestamp_micros()), None);
        Ok(ExprSimplifyResult::Simplified(Expr::Literal(now, None)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}

/// Reads the clock for each batch.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Live {
    function: Arc<ScalarUDF>,
    signature: Signature,
}

impl ScalarUDFImpl for Live {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(args)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(value_at(&self.function, Utc::now())?.into())
    }
}
