//! How a server is told to stop.

use anyhow::Result;

/// Catches the signals from now on.
pub fn stop_request(with_stdin: bool) -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let signalled = {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        }
    };
    #[cfg(not(unix))]
    let signalled = async { drop(tokio::signal::ctrl_c().await) };
    let end_of_input = async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
    Ok(async move {
        tokio::select! {
            () = signalled => {}
            _ = end_of_input, if with_stdin => {}
        }
    })
}
