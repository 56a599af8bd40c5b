//! The two ways out of a sandbox that has no route: to its Runtime API, and to the machine that has invoked it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// Below the ports that the system hands out, so never that of the Runtime API.
pub(super) const LINK_PORT: u16 = 9002;

pub(crate) struct Doors {
    link_target: watch::Sender<SocketAddr>,
    _forwarding: [AbortOnDropHandle<()>; 2],
}

impl Doors {
    /// The listeners are inside the sandbox.
    #[cfg(target_os = "linux")]
    pub(super) fn open(
        api: std::net::TcpListener,
        api_target: SocketAddr,
        link: std::net::TcpListener,
    ) -> io::Result<Self> {
        let link_target = watch::Sender::new(api_target);
        let forwarding = [forward(api, watch::channel(api_target).1)?, forward(link, link_target.subscribe())?];
        Ok(Self { link_target, _forwarding: forwarding })
    }

    /// Returns the address by which the sandbox reaches `target` from now on.
    pub fn lead_to(&self, target: SocketAddr) -> SocketAddr {
        self.link_target.send_replace(target);
        (Ipv4Addr::LOCALHOST, LINK_PORT).into()
    }
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
fn forward(listener: std::net::TcpListener, target: watch::Receiver<SocketAddr>) -> io::Result<AbortOnDropHandle<()>> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((mut inside, _)) = listener.accept().await {
            let target = *target.borrow();
            tokio::spawn(async move {
                let mut outside = TcpStream::connect(target).await?;
                inside.set_nodelay(true)?;
                outside.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut inside, &mut outside).await
            });
        }
    })))
}
