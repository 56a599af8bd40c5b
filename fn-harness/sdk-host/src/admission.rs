//! Keeps other users of the machine from a job's Fn API. They can see a worker's id in `ps`, so that is not enough.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use prost::Message;
use sponge_proto::fn_api::LogEntry;
use sponge_proto::fn_api::log_entry::severity::Enum as Severity;
use sponge_proto::pipeline::ExternalPayload;
use sponge_proto::urns::env;
use sponge_users::{Guest, Stranger, User, Users};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tonic::transport::server::TcpIncoming;

use crate::shared::Shared;

struct Gate {
    shared: Arc<Shared>,
    users: Users,
    /// Those that the job's log has named.
    reported: Mutex<HashSet<Stranger>>,
}

/// The connections of this process's users, and of those who run the job's worker pools. Others are closed.
pub(crate) async fn admitted(shared: Arc<Shared>, listener: TcpListener) -> impl Stream<Item = io::Result<TcpStream>> {
    let users = Users::of_process().and(pool_owners(&shared).await);
    let gate = Arc::new(Gate { shared, users, reported: Mutex::default() });
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    connections.try_filter_map(move |connection| gate.clone().pass(connection)).boxed()
}

/// They are looked up only at the job's start, since anyone can take the port of a pool that has ended.
async fn pool_owners(shared: &Shared) -> Vec<Guest> {
    let mut owners = Vec::new();
    let choices: Vec<_> = shared.environments.iter().flat_map(|environment| &environment.choices).collect();
    for choice in choices {
        if choice.urn == env::EXTERNAL
            && let Ok(ExternalPayload { endpoint: Some(pool), .. }) = ExternalPayload::decode(&*choice.payload)
            && let Ok(addresses) = lookup_host(pool.url).await
        {
            // The first that answers is the one that the host will dial.
            for address in addresses {
                if let Some(owner) = User::listening_at(address).await {
                    owners.push(Guest::One(owner));
                    break;
                }
            }
        }
    }
    owners
}

impl Gate {
    async fn pass(self: Arc<Self>, connection: TcpStream) -> io::Result<Option<TcpStream>> {
        let Err(stranger) = self.users.check(&connection).await else { return Ok(Some(connection)) };
        if stranger != Stranger::Gone && self.reported.lock().insert(stranger) {
            let message = format!("The job's Fn API has refused a connection. {stranger}");
            (self.shared.config.log)(LogEntry { severity: Severity::Warn.into(), message, ..Default::default() });
        }
        Ok(None)
    }
}
