//! Runs the bundles of one task: rows arrive at its first node, and go on as far as they can.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use arrow::array::{AsArray, RecordBatch};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use sponge_coders::{Pane, time};
use sponge_native::{Context, OUTPUT, Run, Step};
use sponge_rows::pack::pairs;
use sponge_rows::{Frame, Place, frame};

use super::chunk::{Chunk, Partitioning, Sender, Side};
use super::join::{Join, Lease, Pass, SideInput, Strategy};
use super::memory;
use super::node::{Kind, NodeId, Nodes, Sieve};
use super::operator::Operator;
use super::pump::Pump;

/// The rows that a scan reads at a time, which stay in the cache on their way through the operators.
const SCAN_ROWS: usize = 8 << 10;

pub(super) struct Task {
    pub nodes: Arc<Nodes>,
    pub head: NodeId,
    pub route: Vec<NodeId>,
}

impl Step for Task {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Bundle { task: self, chain: None })
    }

    fn is_divisible(&self) -> bool {
        matches!(self.nodes.all[self.head].kind, Kind::Scan(_) | Kind::Shuffle(_) | Kind::Join { .. })
    }
}

/// Gives the expressions of a node the values of their subqueries.
pub(super) fn load_subqueries(nodes: &Nodes, node: NodeId, context: &Context<'_>) -> Result<()> {
    for &id in &nodes.all[node].subqueries {
        if let Kind::Subquery(subquery) = &nodes.all[id].kind {
            subquery.load(nodes.fingerprint, &nodes.side_input(id).tag, context)?;
        }
    }
    Ok(())
}

enum Link<'a> {
    Operator(&'a Operator),
    Probe(Lease),
    Sift(Lease, Sieve),
}

/// Where the rows of a task leave it.
enum Outlet<'a> {
    /// As rows with this time and pane.
    Output(time::Millis, Place),
    Chunks(Sender),
    /// To the side input of a join while that has room, and then to its buckets.
    Build {
        join: &'a Join,
        side: Option<SideInput>,
        buckets: Sender,
    },
}

impl Outlet<'_> {
    fn send(&mut self, batch: RecordBatch, context: &mut Context<'_>) -> Result<()> {
        match self {
            Self::Output(time, place) => {
                context.emit_to(OUTPUT, Frame::at(batch.columns().into(), batch.num_rows(), *time, place))
            }
            Self::Chunks(sender) => sender.send(batch, context),
            Self::Build { join, side, buckets } => {
                if side.as_ref().map_or(Ok(false), |side| join.offer(&batch, side, context))? {
                    return Ok(());
                }
                *side = None;
                buckets.send(batch, context)
            }
        }
    }

    fn flush(&mut self, context: &mut Context<'_>) -> Result<()> {
        match self {
            Self::Output(..) => Ok(()),
            Self::Chunks(sender) | Self::Build { buckets: sender, .. } => sender.flush(context),
        }
    }
}

/// The part of its route that a task takes, given the sizes of the build sides on it.
struct Chain<'a> {
    links: Vec<Link<'a>>,
    outlet: Outlet<'a>,
    spilling: Arc<TaskContext>,
    /// Runs the links until the end of a bundle, or of a bucket.
    pump: Option<Pump>,
}

impl<'a> Chain<'a> {
    fn new(Task { nodes, head, route }: &'a Task, context: &Context<'_>) -> Result<Self> {
        route.iter().chain([head]).try_for_each(|&id| load_subqueries(nodes, id, context))?;
        let sender =
            |tag, side, partitioning: &Partitioning| Sender::new(nodes.fingerprint, tag, side, partitioning.clone());
        let mut links = Vec::new();
        for &id in route {
            let chunks = |partitioning| Outlet::Chunks(sender(Nodes::rows_tag(id), Side::Probe, partitioning));
            let whole = Partitioning::default();
            let outlet = match &nodes.all[id].kind {
                Kind::Operator(operator) => {
                    links.push(Link::Operator(operator));
                    continue;
                }
                Kind::Sieve(sieve) => {
                    let (_, join) = nodes.join_of(sieve.build).context("a build side has no join")?;
                    let table = join.table(&nodes.side_input(sieve.build), context)?;
                    links.extend(table.map(|table| Link::Sift(table, *sieve)));
                    continue;
                }
                Kind::Relay if route.last() != Some(&id) => continue,
                Kind::Join { join, build } => {
                    let table = join.table(&nodes.side_input(*build), context)?;
                    let is_joined = table.is_some() && matches!(join.strategy, Strategy::Broadcast);
                    links.extend(table.map(Link::Probe));
                    if is_joined {
                        continue;
                    }
                    chunks(&join.probe)
                }
                Kind::Shuffle(partitioning) => chunks(partitioning),
                Kind::Subquery(_) => Outlet::Chunks(sender(nodes.side_input(id).tag, Side::Probe, &whole)),
                Kind::Build => {
                    let (next, join) = nodes.join_of(id).context("a build side has no join")?;
                    let side = join.has_side_input().then(|| nodes.side_input(id));
                    Outlet::Build { join, side, buckets: sender(Nodes::rows_tag(next), Side::Build, &join.build) }
                }
                Kind::Output if nodes.is_rowwise => Outlet::Output(time::MIN, Place::GLOBAL),
                Kind::Output => {
                    Outlet::Output(time::GLOBAL_WINDOW_MAX, Place { pane: Pane::ONLY.into(), ..Place::GLOBAL })
                }
                _ => chunks(&whole),
            };
            return Ok(Self { links, outlet, spilling: memory::spilling(context)?, pump: None });
        }
        bail!("a task has no end")
    }

    /// Starts the links, behind what `first` makes of the rows that will be pushed.
    fn open(
        &mut self,
        context: &Context<'_>,
        first: impl FnOnce(SendableRecordBatchStream) -> Result<SendableRecordBatchStream>,
    ) -> Result<()> {
        let connect = |rows, link: &Link<'_>| match link {
            Link::Operator(operator) => operator.start(rows, &self.spilling, context.space()),
            Link::Probe(Lease(table)) => table.probe(rows),
            Link::Sift(Lease(table), sieve) => Ok(table.sift(rows, sieve.key, sieve.column)),
        };
        self.pump = Some(Pump::new(|rows| self.links.iter().try_fold(first(rows)?, connect))?);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.pump.as_ref().is_some_and(Pump::is_done)
    }

    fn push(&mut self, batch: RecordBatch, context: &mut Context<'_>) -> Result<()> {
        if self.pump.is_none() {
            self.open(context, Ok)?;
        }
        self.pump
            .iter_mut()
            .try_for_each(|pump| pump.push(batch.clone(), &mut |batch| self.outlet.send(batch, context)))
    }

    fn close(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.pump.take().map_or(Ok(()), |pump| pump.finish(&mut |batch| self.outlet.send(batch, context)))
    }

    /// Joins the chunks of one bucket, in as many passes as its build side needs to fit in memory.
    fn join(&mut self, join: &Join, bucket: &Bucket<'_>, context: &mut Context<'_>) -> Result<()> {
        // A join copies its build side once.
        let limit = if join.build.keys.is_empty() { usize::MAX } else { memory::bundle_limit(context) / 2 };
        let (mut build, mut bytes) = (Vec::new(), 0);
        bucket.read(Side::Build, |chunk| {
            bytes += chunk.table_bytes();
            if bytes <= limit {
                build.push(chunk.decode()?)
            } else {
                build.clear()
            }
            Ok(())
        })?;
        let (count, task) = (bytes.div_ceil(limit.max(1)).max(1), memory::in_memory(context)?);
        for pass in (0..count).map(|number| Pass { number, count }) {
            if count > 1 {
                bucket.read(Side::Build, |chunk| {
                    build.push(pass.select(chunk.decode()?, &join.build)?);
                    Ok(())
                })?;
            }
            self.open(context, |probe| join.start(std::mem::take(&mut build), probe, &task))?;
            bucket.read(Side::Probe, |chunk| self.push(pass.select(chunk.decode()?, &join.probe)?, context))?;
            self.close(context)?;
        }
        Ok(())
    }
}

/// The chunks that a shuffle has brought together.
struct Bucket<'a> {
    group: &'a [u8],
    fingerprint: u64,
    context: Context<'a>,
}

impl Bucket<'_> {
    fn read(&self, side: Side, mut visit: impl FnMut(Chunk<'_>) -> Result<()>) -> Result<()> {
        self.context.read_group(self.group, |chunk| {
            // A seed has no rows.
            if chunk.is_empty() {
                return Ok(());
            }
            Some(Chunk::read(self.fingerprint, chunk)?).filter(|chunk| chunk.side == side).map_or(Ok(()), &mut visit)
        })
    }
}

struct Bundle<'a> {
    task: &'a Task,
    /// Made for its first element.
    chain: Option<Chain<'a>>,
}

impl Run for Bundle<'_> {
    fn process(&mut self, input: Frame, context: &mut Context<'_>) -> Result<()> {
        let Task { nodes, head, .. } = self.task;
        let chain = match &mut self.chain {
            Some(chain) => chain,
            none => none.insert(Chain::new(self.task, context)?),
        };
        match &nodes.all[*head].kind {
            Kind::Scan(scan) => {
                for split in input.columns[0].as_binary::<i32>().iter().flatten() {
                    if chain.is_done() {
                        break;
                    }
                    let mut batches = scan.table.read(split, &scan.columns, SCAN_ROWS).with_context(|| scan.blame())?;
                    while let Some(batch) = batches.next().filter(|_| !chain.is_done()) {
                        chain.push(batch.with_context(|| scan.blame())?, context)?;
                    }
                }
            }
            Kind::Input { columns, .. } => {
                let columns = columns.iter().map(|&index| input.columns[index].clone()).collect();
                chain.push(frame::batch(columns, input.len())?, context)?;
            }
            Kind::Constant(plan) => {
                let rows = execute_stream(reset_plan_states(plan.clone())?, chain.spilling.clone())?;
                chain.open(context, |_| Ok(rows))?;
            }
            Kind::Shuffle(_) | Kind::Join { .. } => {
                for (_, group, _) in pairs(&input) {
                    let bucket = Bucket { group, fingerprint: nodes.fingerprint, context: context.fork() };
                    if let Kind::Join { join, .. } = &nodes.all[*head].kind {
                        chain.join(join, &bucket, context)?;
                    } else {
                        chain.open(context, Ok)?;
                        bucket.read(Side::Probe, |chunk| chain.push(chunk.decode()?, context))?;
                        chain.close(context)?;
                    }
                }
            }
            _ => {
                for (_, chunk, _) in pairs(&input) {
                    chain.push(Chunk::read(nodes.fingerprint, chunk)?.decode()?, context)?;
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some(mut chain) = self.chain.take() else { return Ok(()) };
        chain.close(context)?;
        chain.outlet.flush(context)
    }
}
