//! Asks Linux about one TCP socket, over netlink. `sock_diag(7)` describes the messages.

use std::io::{self, Read};
use std::net::IpAddr;

use socket2::{Domain, Protocol, Type};

use crate::{Ends, LISTENING, Socket};

const AF_NETLINK: i32 = 16;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
/// A `nlmsghdr` and an `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 72;
/// A `nlmsghdr` and an `inet_diag_msg`, and where their fields are.
const REPLY_BYTES: usize = 88;
const KIND_AT: usize = 4;
const STATE_AT: usize = 17;
const UID_AT: usize = 80;
const INODE_AT: usize = 84;

pub(crate) fn find(ends: Ends) -> io::Result<Socket> {
    if !cfg!(target_os = "linux") {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let mut kernel =
        socket2::Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some(Protocol::from(NETLINK_SOCK_DIAG)))?;
    // The kernel has answered by the time that the request is sent.
    kernel.set_nonblocking(true)?;
    kernel.send(&request(ends))?;
    let mut reply = [0; REPLY_BYTES];
    let length = kernel.read(&mut reply)?;
    if length < REPLY_BYTES || !reply[KIND_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()) {
        return Err(io::ErrorKind::NotFound.into());
    }
    // Asked for a connection that is gone, the kernel describes whatever listens on its port.
    if (reply[STATE_AT] == LISTENING) != ends.remote.is_none() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| reply[at + byte]));
    Ok(Socket { uid: word(UID_AT), inode: word(INODE_AT).into() })
}

fn request(ends: Ends) -> Vec<u8> {
    let (local, remote) = (ends.local, ends.remote_or_unspecified());
    let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let (sequence_and_sender, all_states, any_interface, no_cookie) = ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &all_states,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &padded(local.ip()),
        &padded(remote.ip()),
        &any_interface,
        &no_cookie,
    ]
    .concat()
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}
