//! The secured gRPC connections between the machines of a cluster, and between a worker and its functions.
//!
//! Machines know each other by a [`ClusterKey`], and reach each other through a [`Network`].
//!
//! A function cannot be dialled, so it is invoked with an [`Order`] that says where to dial, what certificate to
//! expect and what token to show. The worker's [`Gateway`] takes each token once. From then on the two exchange frames
//! in that one call, and a [`RemoteExecutor`] makes the function look like any other executor.

mod frames;
mod gateway;
mod heartbeats;
mod join_token;
mod key;
mod network;
mod order;
mod remote;
mod tls;
mod workload;

pub use frames::{Body, Receiver, Sender};
pub use gateway::{Caller, Gateway, Ticket, dial, join};
pub use heartbeats::{CLOSED, SILENCE, next_within, with_heartbeats};
pub use join_token::{JoinToken, KeyServer, fetch_key};
pub use key::ClusterKey;
pub use network::{Connection, Connections, Dialled, Listener, Network, serve};
pub use order::{Image, Invitation, Order, Python, Request, VERSION};
pub use remote::{RemoteExecutor, Status};
pub use workload::{Workload, function_of};
