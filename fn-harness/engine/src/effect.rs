//! Asks an SDK a batch of questions that only it can answer: about windows, or about accumulators.

use std::sync::Arc;

use bytes::Bytes;
use sponge_coders::{DecodeError, Pane, Reader, Row, Window, WindowCodec, put_prefixed};
use sponge_plan::Function;
use sponge_sdk_host::{Bundle, BundleError, Event, Executor};

use crate::JobError;
use crate::context::TaskContext;
use crate::lease::{Attempt, Retries, unreadable};

/// Numbered questions for one of the plan's effect functions.
#[derive(Default)]
pub(crate) struct Questions {
    encoded: Vec<u8>,
    count: u32,
}

impl Questions {
    pub fn add(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        Row { key: &[], value: &[], timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::NO_FIRING }
            .write(&mut self.encoded);
        put_prefixed(&mut self.encoded, &self.count.to_be_bytes());
        write(&mut self.encoded);
        self.count += 1;
    }

    /// Returns the answers in the order of the questions.
    pub async fn ask<T>(
        self,
        task: &TaskContext,
        executor: &dyn Executor,
        function: &Arc<Function>,
        read: impl Fn(&mut Reader<'_>) -> Result<T, DecodeError>,
    ) -> Result<Vec<T>, JobError> {
        if self.count == 0 {
            return Ok(Vec::new());
        }
        call(task, executor, function, self.encoded.into(), |output| answers(output, self.count, &read)).await
    }
}

/// Runs a function that has one sink and no state, and has `read` make sense of all its output.
pub(crate) async fn call<T>(
    task: &TaskContext,
    executor: &dyn Executor,
    function: &Arc<Function>,
    input: Bytes,
    read: impl Fn(&[u8]) -> Result<T, DecodeError>,
) -> Result<T, JobError> {
    let mut retries = Retries::default();
    loop {
        let (timers, cache_tokens) = Default::default();
        let bundle =
            Bundle { function: function.clone(), input: vec![input.clone()], timers, state: None, cache_tokens };
        match collect(Attempt::start(task, executor, bundle)).await.and_then(|output| read(&output).map_err(unreadable))
        {
            Ok(result) => return Ok(result),
            Err(error) => retries.after(error, task, function).await?,
        }
    }
}

async fn collect(mut attempt: Attempt) -> Result<Vec<u8>, BundleError> {
    let mut output = Vec::new();
    loop {
        match attempt.next().await {
            Event::Data { bytes, .. } => output.extend_from_slice(&bytes),
            Event::Finished(outcome) => {
                attempt.commit(outcome?);
                return Ok(output);
            }
            _ => {}
        }
    }
}

fn answers<T>(
    output: &[u8],
    count: u32,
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
