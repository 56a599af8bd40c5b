//! What a function is sent before its first bundle.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use prost::Message;
use sponge_plan::{EnvironmentId, Function, Plan};
use sponge_proto::function::Setup;
use sponge_proto::pipeline::ArtifactFilePayload;
use sponge_proto::urns::env;
use sponge_proto::{function as frame, pipeline as pb};
use sponge_sdk_host::LogSink;
use tokio::io::AsyncReadExt;

use crate::frames::{Body, Sender};

const FILE_CHUNK_BYTES: usize = 1 << 20;

/// What a function needs to run one environment of a job.
pub struct Workload {
    /// Tells it from every other workload.
    pub name: String,
    setup: Setup,
    files: Vec<PathBuf>,
    pub(crate) log: LogSink,
}

impl Workload {
    /// `None` if nothing in `environment` may run in a function. Its dependencies must be files that the job owns.
    pub fn new(
        name: String,
        (plan, environment): (&Plan, EnvironmentId),
        options: prost_types::Struct,
        start_timeout: Duration,
        log: LogSink,
    ) -> Option<Self> {
        let routed = plan.offloadable(environment);
        let choice = plan.environments[environment].for_functions().ok().filter(|_| !routed.is_empty())?;
        let file =
            |each: &pb::ArtifactInformation| ArtifactFilePayload::decode(&*each.type_payload).unwrap_or_default();
        // A batch's stages run one after another, and most never come to a function.
        let is_primed = |function: &Function| {
            routed.iter().any(|(each, is_bounded)| !is_bounded && each.descriptor.id == function.descriptor.id)
        };
        let functions = plan.functions.iter().filter(|function| function.environment == environment);
        let setup = Setup {
            environment: Some(pb::Environment { urn: env::DEFAULT.into(), payload: Bytes::new(), ..choice.clone() }),
            options: Some(options),
            functions: functions.map(|function| frame_of(function, is_primed(function))).collect(),
            start_timeout_millis: start_timeout.as_millis() as u64,
        };
        Some(Self { name, setup, files: choice.dependencies.iter().map(|each| file(each).path.into()).collect(), log })
    }

    pub(crate) async fn send(&self, sender: &Sender) -> io::Result<()> {
        sender.send_in_turn(Body::Setup(Box::new(self.setup.clone()))).await;
        for path in &self.files {
            let mut file = tokio::fs::File::open(path).await?;
            loop {
                let mut chunk = BytesMut::with_capacity(FILE_CHUNK_BYTES);
                let read = file.read_buf(&mut chunk).await?;
                sender.send_in_turn(Body::File(chunk.freeze())).await;
                if read == 0 {
                    break;
                }
            }
        }
        Ok(())
    }
}

fn frame_of(function: &Function, prime: bool) -> frame::Function {
    let (timer_transforms, timer_families) = function.timer_families.iter().cloned().unzip();
    let (source, sinks) = (function.source.clone(), function.sinks.clone());
    let descriptor = Some(function.descriptor.clone());
    frame::Function { descriptor, source, sinks, timer_transforms, timer_families, prime }
}

/// A function that was sent, as that of a plan with one environment.
pub fn function_of(sent: frame::Function) -> Function {
    let frame::Function { descriptor, source, sinks, timer_transforms, timer_families, .. } = sent;
    let timer_families = timer_transforms.into_iter().zip(timer_families).collect();
    Function { environment: 0, descriptor: descriptor.unwrap_or_default(), source, sinks, timer_families }
}
