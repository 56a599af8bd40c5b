//! A pipeline as a client has submitted it.

use std::time::SystemTime;

use prost_types::Struct;
use sponge_proto::pipeline::Pipeline;

pub struct Submission {
    pub name: String,
    pub pipeline: Pipeline,
    pub options: Struct,
    pub at: SystemTime,
}
