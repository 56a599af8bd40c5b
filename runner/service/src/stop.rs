//! How a server is told to stop.

use anyhow::Result;

/// Catches the signals from now on.
pub fn stop_request(with_stdin: bool) -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let signalled = {
        use futures_util::future::OptionFuture;
        use tokio::signal::unix::{SignalKind, signal};
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut hangup = (!is_ignored(libc::SIGHUP)).then(|| signal(SignalKind::hangup())).transpose()?;
        async move {
            tokio::select! {
                Some(_) = OptionFuture::from(hangup.as_mut().map(|hangup| hangup.recv())) => {}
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

/// Whether the process was started deaf to `signal`, as by `nohup`.
#[cfg(unix)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
