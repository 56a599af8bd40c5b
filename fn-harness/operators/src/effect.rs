//! Asks an SDK a batch of questions that only it can answer: about windows, or about accumulators.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::join_all;
use sponge_coders::{DecodeError, Pane, Reader, Row, Window, WindowCodec, put_prefixed};
use sponge_operator::{Health, JobError, StepRoute, WorkKind};
use sponge_plan::Function;
use sponge_sdk_host::{Bundle, BundleError, Event};

use crate::context::TaskContext;
use crate::executors::MeteredExecutor;
use crate::lease::{Attempt, Success, unreadable};
use crate::retries::Retries;

/// Fewer questions than this are not worth a bundle of their own.
const LEAST_PART: usize = 16;

/// Numbered questions for one of the plan's effect functions.
#[derive(Default)]
pub(crate) struct Questions {
    encoded: Vec<u8>,
    /// Where each begins.
    starts: Vec<usize>,
}

impl Questions {
    pub fn add(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let number = self.starts.len() as u32;
        self.starts.push(self.encoded.len());
        Row { key: &[], value: &[], timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::NO_FIRING }
            .write(&mut self.encoded);
        put_prefixed(&mut self.encoded, &number.to_be_bytes());
        write(&mut self.encoded);
    }

    /// Divides the questions among the executors of `route`, and returns the answers in their order.
    pub async fn ask<T>(
        self,
        task: &Arc<TaskContext>,
        mut route: StepRoute,
        health: Health,
        function: &Arc<Function>,
        read: impl Fn(&mut Reader<'_>) -> Result<T, DecodeError>,
    ) -> Result<(Vec<T>, Vec<Success>), JobError> {
        let (encoded, count, mut retries) = (Bytes::from(self.encoded), self.starts.len(), Retries::default());

        loop {
            let executors = task.executors_for(&route, function.environment);
            let each = count.div_ceil(executors.len()).max(LEAST_PART);
            let offset = |number: usize| self.starts.get(number).copied().unwrap_or(encoded.len());
            let parts = executors.iter().zip((0..count).step_by(each)).map(|(executor, first)| {
                let input = encoded.slice(offset(first)..offset(first + each));
                run(task, executor, function, input).map_err(|error| (executor.clone(), error))
            });
            let parts: Result<Vec<_>, _> = join_all(parts).await.into_iter().collect();
            let answered = parts.and_then(|parts| {
                let (outputs, successes): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
                let answers = answers(&outputs.concat(), count, &read);
                Ok((answers.map_err(|error| (executors[0].clone(), unreadable(error)))?, successes))
            });
            match answered {
                Ok(answered) => {
                    retries.succeed(task);
                    return Ok(answered);
                }
                Err(failure) => retries.after(failure, task, &mut route, health, function).await?,
            }
        }
    }
}

/// Runs a function that has one sink and no state at the `local` executor, and has `read` make sense of all its output.
pub(crate) async fn call<T>(
    task: &Arc<TaskContext>,
    local: &Arc<MeteredExecutor>,
    function: &Arc<Function>,
    input: Bytes,
    read: impl Fn(&[u8]) -> Result<T, DecodeError>,
) -> Result<T, JobError> {
    let mut retries = Retries::default();
    loop {
        match run(task, local, function, input.clone()).await.and_then(|(output, _)| read(&output).map_err(unreadable))
        {
            Ok(result) => return Ok(result),
            Err(error) => retries.on_vm(error, task, Health::Untried, function).await?,
        }
    }
}

async fn run(
    task: &Arc<TaskContext>,
    executor: &Arc<MeteredExecutor>,
    function: &Arc<Function>,
    input: Bytes,
) -> Result<(Vec<u8>, Success), BundleError> {
    let (timers, cache_tokens) = Default::default();
    let bundle = Bundle {
        function: function.clone(),
        input: vec![input],
        columnar: Vec::new(),
        timers,
        state: None,
        cache_tokens,
    };
    let (mut attempt, mut output) = (Attempt::start(task, executor, WorkKind::Other, bundle), Vec::new());
    loop {
        match attempt.next().await {
            Event::Data { bytes, .. } => output.extend_from_slice(&bytes),
            Event::Finished(outcome) => return Ok((output, attempt.succeed(outcome?))),
            _ => {}
        }
    }
}

fn answers<T>(
    output: &[u8],
    count: usize,
    read: impl Fn(&mut Reader<'_>) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    let (reader, mut answers) = (&mut Reader::new(output), Vec::from_iter((0..count).map(|_| None)));
    while !reader.is_empty() {
        reader.timestamp()?;
        WindowCodec::Global.skip_list(reader)?;
        Pane::read(reader)?;
        let number = u32::from_be_bytes(Reader::new(reader.prefixed()?).array()?);
        *answers.get_mut(number as usize).ok_or(DecodeError::Invalid("answer"))? = Some(read(reader)?);
    }
    answers.into_iter().collect::<Option<_>>().ok_or(DecodeError::Truncated)
}
