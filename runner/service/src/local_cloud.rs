//! `beam-sponge local-cloud`.

use std::io::Write;

use anyhow::Result;
use sponge_local_cloud::{LocalCloud, Settings};

use crate::access::GuestArgs;
use crate::stop::stop_request;

#[derive(Debug, clap::Args)]
pub struct LocalCloudArgs {
    /// Where to listen, on loopback
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9001")]
    listen: String,
    /// Stop when standard input closes, as it does when the parent process ends
    #[arg(long)]
    exit_with_stdin: bool,
    #[command(flatten)]
    guests: GuestArgs,
    #[command(flatten)]
    settings: Settings,
}

pub async fn local_cloud(args: LocalCloudArgs) -> Result<()> {
    args.guests.admit();
    let told_to_stop = stop_request(args.exit_with_stdin)?;
    let cloud = LocalCloud::start(&args.listen, args.settings).await?;
    writeln!(std::io::stdout(), "Listening on {}", cloud.address())?;
    told_to_stop.await;
    cloud.stop().await;
    Ok(())
}
