//! `beam-sponge tunnel`: the way in for Beam's stock clients, which speak neither TLS nor tokens.

use std::convert::Infallible;
use std::io::Write;

use anyhow::Result;
use sponge_proto::admin::Query;
use sponge_users::Users;
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

use super::ServiceArgs;
use crate::access::{GuestArgs, Listener, bind, gate, refusal};
use crate::stop::stop_request;

#[derive(Debug, clap::Args)]
pub struct TunnelArgs {
    /// Where clients connect, on loopback
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8099")]
    listen: String,
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    guests: GuestArgs,
    /// Stop when standard input closes, as it does when the parent process ends
    #[arg(long)]
    exit_with_stdin: bool,
}

pub async fn tunnel(args: TunnelArgs) -> Result<()> {
    let (service, told_to_stop) = (args.service.open()?, stop_request(args.exit_with_stdin)?);
    // Clients would report a wrong address, certificate or token less clearly.
    service.answer(service.admin().list_workers(Query::default()).await)?;
    args.guests.admit();
    let socket = bind(&args.listen, Some("A tunnel would give the token away there")).await?;
    let listener = Listener::new(socket, None, Users::of_process())?;
    writeln!(std::io::stdout(), "Listening on {}", listener.address)?;

    let forward = tower::service_fn(move |mut request: http::Request<Body>| {
        gate::note_address(&mut request);
        let line = service.line.clone();
        async move {
            if let Some(stranger) = refusal(&request) {
                return Ok(Status::permission_denied(stranger.to_string()).into_http());
            }
            Ok::<_, Infallible>(match line.oneshot(request).await {
                Ok(response) => response.map(Body::new),
                Err(error) => Status::unavailable(format!("The tunnel cannot reach its service: {error}")).into_http(),
            })
        }
    });
    tokio::select! {
        served = sponge_sdk_host::grpc_server().serve_with_incoming(forward, listener.incoming()) => Ok(served?),
        () = told_to_stop => Ok(()),
    }
}
