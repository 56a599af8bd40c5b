//! Transforms that see the rows of each group in order of time.
//!
//! Rows wait in state until the watermark has passed them, so that none can still come before them. A [`Machine`]
//! then gets them in one batch, behind the earlier rows that it has asked to keep. Those rows are all its state.

mod aggregate;
mod band;
mod formula;
mod gate;
mod join;
mod marks;
mod packer;
mod pairs;
mod release;
mod scale_join;
mod windows;

use anyhow::{Result, ensure};
use arrow::datatypes::Fields;
use sponge_coders::time::Millis;
use sponge_native::{Context, Form, Graph, OUTPUT, Outputs, Stream};
use sponge_rows::Frame;

pub(crate) use aggregate::{Aggregate, Sort};
pub(crate) use join::{Barrier, Join};
pub(crate) use marks::{Delay, Punctor};
pub use release::behind_barrier;
pub(crate) use scale_join::ScaleJoin;

use self::packer::Packer;
use crate::sort;
use crate::{Exprs, Groups, Scope};

/// The rows of one shard and window.
#[derive(Default)]
struct Ready {
    shard: Vec<u8>,
    inputs: Vec<Input>,
    /// The input and the row of each that is new, in order.
    order: Vec<(usize, u32)>,
    groups: usize,
    /// No row before this is still to come, unless it is later than the input allows.
    watermark: Millis,
    /// If the window has ended, the time for what is emitted only because of that.
    ends_at: Option<Millis>,
}

struct Input {
    /// Those that were kept, and then the new ones.
    rows: Frame,
    kept: usize,
    /// The group of each row.
    groups: Vec<usize>,
}

trait Machine: Send + Sync + 'static {
    /// Emits what the new rows give, and returns for each input the rows to keep, in any order.
    ///
    /// It may get more rows back than it has kept, but then all that it had.
    fn advance(&self, ready: &Ready, context: &mut Context<'_>) -> Result<Vec<Vec<u32>>>;

    /// Whether it emits nothing before the window ends.
    fn waits_for_end(&self) -> bool {
        false
    }

    /// Whether it has a result for an input with no rows.
    fn answers_no_rows(&self) -> bool {
        false
    }
}

/// The inputs of a machine, with the expressions for their groups and for their order within an instant.
struct Order {
    inputs: Vec<Stream>,
    keys: Vec<Exprs>,
    ties: Vec<Exprs>,
}

impl Order {
    fn new(inputs: &[Stream], keys: &[&[String]], order_by: Option<Vec<String>>) -> Result<Self> {
        let (order_by, mut order) =
            (order_by.unwrap_or_default(), Self { inputs: inputs.into(), keys: vec![], ties: vec![] });
        for (input, keys) in inputs.iter().zip(keys) {
            let scope = Scope::of(input.schema())?;
            order.keys.push(scope.keys(&scope.parse_all(keys)?)?);
            order.ties.push(scope.keys(&scope.parse_all(&order_by)?)?);
            sponge_rows::portable(&order.keys[order.keys.len() - 1].fields)?;
        }
        let types = |exprs: &Exprs| Vec::from_iter(exprs.fields.iter().map(|field| field.data_type().to_string()));
        for (what, [first, other]) in [("keys", &order.keys), ("order_by", &order.ties)]
            .into_iter()
            .flat_map(|(what, all)| all.iter().map(move |it| (what, [types(&all[0]), types(it)])))
        {
            ensure!(
                first == other,
                "the {what} of one input are {first:?}, and of another {other:?}. Cast them to the same"
            );
        }
        Ok(order)
    }

    fn single(input: &Stream, keys: &Option<Vec<String>>, order_by: Option<Vec<String>>) -> Result<Self> {
        Self::new(std::slice::from_ref(input), &[keys.as_deref().unwrap_or_default()], order_by)
    }

    fn build(self, graph: &mut Graph<'_>, fields: Fields, machine: impl Machine) -> Result<Outputs> {
        let mut packs = Vec::new();
        for (input, (stream, keys)) in self.inputs.iter().zip(&self.keys).enumerate() {
            packs.push(graph.map(
                &format!("Send{input}"),
                stream,
                Form::Pairs,
                Packer { input, keys: keys.clone() },
            )?);
        }
        let packs = graph.flatten(&packs)?;
        graph.refuse_if(
            machine.waits_for_end() && packs.takes_late_rows() && packs.accumulates(),
            "it takes the rows of a window in order and then forgets them, so late rows cannot accumulate. \
             Use the discarding mode, or allow no lateness",
        )?;
        let needs_seed = machine.answers_no_rows();
        let gate = gate::Gate { order: self, machine: Box::new(machine) };
        let outputs = graph.keyed("InOrder", &packs, (&gate::BAGS, false), &[(OUTPUT, Form::Rows(fields))], gate)?;
        if needs_seed {
            graph.seed_last_step(&packs);
        }
        Ok(outputs)
    }

    /// Puts new rows in order, behind those that were kept.
    fn arrange(&self, kept: Vec<Frame>, new: &[Frame]) -> Result<Ready> {
        let new = new.iter().zip(&self.ties).map(|(rows, ties)| sort::sort(rows, ties)).collect::<Result<Vec<_>>>()?;
        let order = sort::merge(&new, &self.ties, kept.iter().map(Frame::len))?;
        let (mut groups, mut inputs) = (Groups::default(), Vec::new());
        for ((kept, new), keys) in kept.into_iter().zip(new).zip(&self.keys) {
            let count = kept.len();
            let rows = if count == 0 { new } else { Frame::concat(&[kept, new])? };
            inputs.push(Input { groups: groups.number(&keys.evaluate(&rows)?, rows.len())?, rows, kept: count });
        }
        Ok(Ready { inputs, order, groups: groups.count(), ..Ready::default() })
    }
}
