//! Tests and emits combinations of one row from each input.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, NullArray, UInt32Array};
use arrow::datatypes::{DataType, Fields, Float64Type};
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use sponge_coders::time::Millis;
use sponge_rows::{Frame, frame};

use super::{Output, Ready};
use crate::{Exprs, Scope};

/// In the place of a row, for the side of an outer join that has no match.
pub(crate) const NO_ROW: u32 = u32::MAX;

/// Expressions, and the columns that they read.
pub(crate) struct Sparse {
    pub exprs: Exprs,
    reads: Vec<usize>,
}

impl Sparse {
    pub fn new(scope: &Scope, exprs: &[Expr]) -> Result<Self> {
        Ok(Self { exprs: scope.compile(exprs)?, reads: exprs.iter().flat_map(|expr| scope.reads(expr)).collect() })
    }

    /// For expressions of a plan.
    fn of_plan(exprs: &[Expr], schema: &DFSchema) -> Result<Self> {
        let columns = exprs.iter().flat_map(Expr::column_refs);
        let reads = columns.filter_map(|column| schema.maybe_index_of_column(column)).collect();
        Ok(Self { exprs: Exprs::compile(exprs, schema)?, reads })
    }

    /// The columns of all inputs side by side, with nulls for those that nothing reads.
    pub fn gather(&self, ready: &Ready, picks: &Picks) -> Result<Frame> {
        let mut columns = Vec::new();
        for (input, rows) in ready.inputs.iter().zip(&picks.rows) {
            let rows = match rows.contains(&NO_ROW) {
                true => rows.iter().map(|&row| (row != NO_ROW).then_some(row)).collect(),
                false => UInt32Array::from(rows.clone()),
            };
            for column in &input.rows.columns {
                columns.push(match self.reads.contains(&columns.len()) {
                    true => arrow::compute::take(column, &rows, None)?,
                    false => Arc::new(NullArray::new(picks.times.len())) as ArrayRef,
                });
            }
        }
        Ok(Frame { columns, times: picks.times.clone().into(), place: ready.inputs[0].rows.place.clone() })
    }

    /// For one number that depends on one side, its value in each row of that.
    ///
    /// All are NaN if it fails, since the whole condition may never have come to it.
    pub fn numbers(&self, ready: &Ready, side: usize) -> Vec<f64> {
        let (mut picks, count) = (Picks::new(2), ready.inputs[side].rows.len());
        (picks.rows[side], picks.times) = ((0..count as u32).collect(), vec![0; count]);
        let columns = self.gather(ready, &picks).and_then(|rows| self.exprs.evaluate(&rows));
        columns.and_then(|columns| numbers(&columns[0])).unwrap_or_else(|_| vec![f64::NAN; count])
    }
}

/// Null becomes NaN.
pub(crate) fn numbers(column: &ArrayRef) -> Result<Vec<f64>> {
    let column = frame::cast(column, &DataType::Float64)?;
    Ok(column.as_primitive::<Float64Type>().iter().map(|number| number.unwrap_or(f64::NAN)).collect())
}

/// Combinations: for each input its row in each, and the time of each.
pub(crate) struct Picks {
    pub rows: Vec<Vec<u32>>,
    pub times: Vec<Millis>,
}

impl Picks {
    pub fn new(inputs: usize) -> Self {
        Self { rows: vec![Vec::new(); inputs], times: Vec::new() }
    }

    /// Adds a pair, given the side of its later row.
    #[inline]
    pub fn push(&mut self, side: usize, later: u32, earlier: u32, time: Millis) {
        self.rows[side].push(later);
        self.rows[1 - side].push(earlier);
        self.times.push(time);
    }

    pub fn clear(&mut self) {
        self.rows.iter_mut().for_each(Vec::clear);
        self.times.clear();
    }
}

pub(crate) struct Combiner {
    filter: Option<Sparse>,
    select: Sparse,
}

impl Combiner {
    pub fn new(scope: &Scope, filter: Option<&str>, select: Option<Vec<String>>) -> Result<Self> {
        let condition = |text| scope.predicate(text).and_then(|_| Sparse::new(scope, &[scope.parse(text)?]));
        let filter = filter.map(condition).transpose()?;
        let select = Sparse::new(scope, &scope.parse_all(&select.unwrap_or_else(|| vec!["*".into()]))?)?;
        Ok(Self { filter, select })
    }

    /// For a join of a plan, which gives all columns of `schema`.
    pub fn of_plan(schema: &DFSchema, filter: Option<&Expr>) -> Result<Self> {
        let filter = filter.map(|it| Sparse::of_plan(std::slice::from_ref(it), schema)).transpose()?;
        let columns = Vec::from_iter(schema.columns().into_iter().map(Expr::Column));
        Ok(Self { filter, select: Sparse::of_plan(&columns, schema)? })
    }

    pub fn fields(&self) -> Fields {
        self.select.exprs.fields.clone()
    }

    /// The positions of the picks that pass the filter.
    pub fn passing(&self, ready: &Ready, picks: &Picks) -> Result<Vec<usize>> {
        let Some(filter) = &self.filter else { return Ok((0..picks.times.len()).collect()) };
        Ok(filter.exprs.test(&filter.gather(ready, picks)?)?.values().set_indices().collect())
    }

    pub fn emit(&self, ready: &Ready, picks: &Picks, output: &mut Output<'_>) -> Result<()> {
        let rows = self.select.gather(ready, picks)?;
        let mut columns = self.select.exprs.evaluate(&rows)?;
        let Some((input, places)) = &ready.places else { return output.emit(rows.with(columns)) };
        columns.extend(arrow::compute::take_arrays(places, &UInt32Array::from(picks.rows[*input].clone()), None)?);
        output.emit_placed(rows.with(columns))
    }

    /// Emits the picks that pass, and forgets all.
    ///
    /// In an outer join, the picks of each row end with one that has [`NO_ROW`] on the `optional` side. That passes
    /// only if none of the others does.
    pub fn flush(
        &self,
        ready: &Ready,
        picks: &mut Picks,
        optional: Option<usize>,
        output: &mut Output<'_>,
    ) -> Result<()> {
        if picks.times.is_empty() {
            return Ok(());
        }
        let mut passing = self.passing(ready, picks)?;
        if let Some(side) = optional {
            let (mut matches, mut has_match) = (std::mem::take(&mut passing).into_iter().peekable(), false);
            for (at, &row) in picks.rows[side].iter().enumerate() {
                let is_match = matches.next_if_eq(&at).is_some() && row != NO_ROW;
                passing.extend((is_match || (row == NO_ROW && !has_match)).then_some(at));
                has_match = row != NO_ROW && (has_match || is_match);
            }
        }
        let rows = picks.rows.iter().map(|rows| passing.iter().map(|&at| rows[at]).collect()).collect();
        let passed = Picks { rows, times: passing.iter().map(|&at| picks.times[at]).collect() };
        picks.clear();
        self.emit(ready, &passed, output)
    }
}
