//! Finds out what this function can connect to.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// With no route, or a security group in the way, no answer ever comes.
const PATIENCE: Duration = Duration::from_secs(4);

/// For each `HOST:PORT`, why it takes no connection, if so.
pub(crate) async fn failures(addresses: &[String]) -> Vec<Option<String>> {
    let connect = async |address: &String| match timeout(PATIENCE, TcpStream::connect(address)).await {
        Ok(connected) => connected.err().map(|error| error.to_string()),
        Err(_) => Some(format!("there is no answer in {PATIENCE:?}")),
    };
    join_all(addresses.iter().map(connect)).await
}
