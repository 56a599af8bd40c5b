//! A network that has only a loopback of its own. The new process listens on two of its ports, and hands those sockets to
//! the stand-in.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixDatagram;

use super::door::{Doors, LINK_PORT};
use super::namespaces::{checked, unshare};

/// The control message that passes them.
#[repr(C)]
struct Sockets {
    header: libc::cmsghdr,
    descriptors: [RawFd; 2],
}

impl Sockets {
    fn new(descriptors: [RawFd; 2]) -> Self {
        // SAFETY: it is only integers.
        let mut header: libc::cmsghdr = unsafe { std::mem::zeroed() };
        (header.cmsg_len, header.cmsg_level, header.cmsg_type) =
            (size_of::<Self>() as _, libc::SOL_SOCKET, libc::SCM_RIGHTS);
        Self { header, descriptors }
    }

    /// With no data.
    fn message(&mut self) -> libc::msghdr {
        // SAFETY: it is only integers and pointers, which may be null.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        (message.msg_control, message.msg_controllen) = (std::ptr::from_mut(self).cast(), size_of::<Self>() as _);
        message
    }
}

/// The new process's end.
pub(super) struct Network {
    api_port: u16,
    channel: UnixDatagram,
}

/// The stand-in's end.
pub(super) struct Outside {
    api: SocketAddr,
    channel: UnixDatagram,
}

impl Network {
    pub fn new(api: SocketAddr) -> io::Result<(Self, Outside)> {
        let (inner, outer) = UnixDatagram::pair()?;
        Ok((Self { api_port: api.port(), channel: inner }, Outside { api, channel: outer }))
    }

    pub fn enter(&self) -> io::Result<()> {
        unshare(libc::CLONE_NEWNET)?;
        // SAFETY: the request is only integers, and outlives the call.
        unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
            request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
            let socket = checked(libc::socket(libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0))?;
            checked(libc::ioctl(socket, libc::SIOCSIFFLAGS as _, &request))?;
        }
        let listen = |port| TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let (api, link) = (listen(self.api_port)?, listen(LINK_PORT)?);
        let mut sockets = Sockets::new([api.as_raw_fd(), link.as_raw_fd()]);
        // SAFETY: the message points to `sockets`, which outlives the call.
        checked(unsafe { libc::sendmsg(self.channel.as_raw_fd(), &sockets.message(), 0) } as i64).map(drop)
    }
}

impl Outside {
    /// Once the process has started, and so has sent them.
    pub fn open(self) -> io::Result<Doors> {
        let (mut sockets, flags) = (Sockets::new([-1; 2]), libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC);
        // SAFETY: the message points to `sockets`, which outlives the call.
        checked(unsafe { libc::recvmsg(self.channel.as_raw_fd(), &mut sockets.message(), flags) } as i64)?;
        if sockets.descriptors.contains(&-1) {
            return Err(io::Error::other("too many files are open"));
        }
        // SAFETY: they have just been received, so nothing else owns them.
        let [api, link] = sockets.descriptors.map(|descriptor| unsafe { TcpListener::from_raw_fd(descriptor) });
        Doors::open(api, self.api, link)
    }
}
