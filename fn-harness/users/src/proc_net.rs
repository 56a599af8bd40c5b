//! Looks a TCP socket up in `/proc/net/tcp` and `/proc/net/tcp6`.

use std::net::{IpAddr, SocketAddr};

use crate::{Ends, LISTENING, Socket, canonical};

pub(crate) fn find(ends: Ends) -> Option<Socket> {
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().find_map(|table| {
        let table = std::fs::read_to_string(table).ok()?;
        table.lines().find_map(|line| socket_at(ends, line))
    })
}

fn socket_at(ends: Ends, line: &str) -> Option<Socket> {
    let columns: Vec<_> = line.split_whitespace().collect();
    let [_, local, remote, state, _, _, _, uid, _, inode, ..] = columns[..] else { return None };
    let (local, remote) = (address(local)?, address(remote)?);
    let is_listening = u8::from_str_radix(state, 16) == Ok(LISTENING);
    let is_wanted = match ends.remote {
        Some(wanted) => local == ends.local && remote == wanted,
        None => {
            is_listening && local.port() == ends.local.port() && (local == ends.local || local.ip().is_unspecified())
        }
    };
    is_wanted.then_some(Socket { uid: uid.parse().ok()?, inode: inode.parse().ok()? })
}

/// An address is printed in hexadecimal, as words of 32 bits in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(canonical(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?)))
}
