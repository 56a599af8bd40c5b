//! Keeps the other users of a machine out of a loopback port.
//!
//! Every user can connect to loopback. But both ends of such a connection are sockets of the same kernel, which knows
//! who owns each. So a server can admit its own user with no secret, and clients need no change.
//!
//! ```
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! use tokio::net::{TcpListener, TcpStream};
//!
//! let listener = TcpListener::bind("127.0.0.1:0").await?;
//! let _client = TcpStream::connect(listener.local_addr()?).await?;
//! let (connection, _) = listener.accept().await?;
//! assert!(sponge_users::Users::default().check(&connection).await.is_ok());
//! # Ok(()) }
//! ```

mod proc_net;
mod sock_diag;

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::sync::OnceLock;

use tokio::net::TcpStream;

/// A user of this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct User(u32);

impl User {
    const ROOT: Self = Self(0);

    /// Who listens where a connection to `address` would arrive, if that is on this machine.
    pub async fn listening_at(address: SocketAddr) -> Option<Self> {
        let ends = Some(Ends { local: canonical(address), remote: None }).filter(|ends| ends.local.ip().is_loopback());
        ends?.find().await?.owner()
    }

    /// Who holds the other end of `connection`.
    async fn behind(connection: &TcpStream) -> Result<Self, Stranger> {
        let (theirs, ours) = connection.peer_addr().ok().zip(connection.local_addr().ok()).ok_or(Stranger::Gone)?;
        let socket = Ends { local: canonical(theirs), remote: Some(canonical(ours)) }.find().await;
        // After a reset, the peer's port may have gone to someone else. A connection that was reset has no peer.
        connection.peer_addr().map_err(|_| Stranger::Gone)?;
        socket.ok_or(Stranger::Unknown)?.owner().ok_or(Stranger::Gone)
    }
}

impl fmt::Display for User {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match uzers::get_user_by_uid(self.0) {
            Some(user) => user.name().display().fmt(to),
            None => self.0.fmt(to),
        }
    }
}

/// Whom a server admits besides its own user and root. It is parsed from a name, a number, or `*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guest {
    /// That user.
    One(User),
    /// Whoever can connect.
    Everyone,
}

impl FromStr for Guest {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name == "*" {
            return Ok(Self::Everyone);
        }
        let id = uzers::get_user_by_name(name).map(|user| user.uid()).or_else(|| name.parse().ok());
        id.map(|id| Self::One(User(id))).ok_or_else(|| format!("this machine has no user {name:?}"))
    }
}

/// The users that a server admits: its own, root, and its guests.
#[derive(Clone, Debug, Default)]
pub struct Users {
    guests: Vec<Guest>,
}

static INVITED: OnceLock<Vec<Guest>> = OnceLock::new();

impl Users {
    /// Names the guests of all of this process's ports. Only the first call counts.
    pub fn invite(guests: Vec<Guest>) {
        INVITED.get_or_init(|| guests);
    }

    /// With the guests of [`Self::invite`].
    pub fn of_process() -> Self {
        Self { guests: INVITED.get().cloned().unwrap_or_default() }
    }

    /// These, and `guests` too.
    pub fn and(mut self, guests: impl IntoIterator<Item = Guest>) -> Self {
        self.guests.extend(guests);
        self
    }

    /// Whether a connection that has just been accepted comes from one of them. One of unknown origin does not.
    pub async fn check(&self, connection: &TcpStream) -> Result<(), Stranger> {
        if self.guests.contains(&Guest::Everyone) {
            return Ok(());
        }
        let own = User(uzers::get_effective_uid());
        let user = User::behind(connection).await?;
        let is_admitted = user == own || user == User::ROOT || self.guests.contains(&Guest::One(user));
        if is_admitted { Ok(()) } else { Err(Stranger::Known(user)) }
    }
}

/// The other end of a connection that is not admitted. It displays as the cause, with the flag that would admit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stranger {
    /// Another user.
    Known(User),
    /// The socket is not on this machine, or the system does not tell who owns it.
    Unknown,
    /// The socket has been closed, so it is nobody's.
    Gone,
}

impl fmt::Display for Stranger {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, guest) = match self {
            Self::Known(user) => (format!("The connection comes from the user {user}"), user.to_string()),
            Self::Unknown => ("The system does not tell whose connection this is".into(), "'*'".into()),
            Self::Gone => return write!(to, "The connection was closed before its user was known."),
        };
        write!(
            to,
            "This port of beam-sponge admits only the user who runs it, and root. {cause}. \
             Start beam-sponge with --allow-user={guest} to admit it."
        )
    }
}

/// The addresses of a TCP socket, as that socket sees them. One that listens has no remote address.
#[derive(Clone, Copy)]
struct Ends {
    local: SocketAddr,
    remote: Option<SocketAddr>,
}

/// What the kernel says about a socket.
struct Socket {
    uid: u32,
    inode: u64,
}

impl Socket {
    /// A socket that was closed lingers with no inode, and is then listed as root's.
    fn owner(&self) -> Option<User> {
        (self.inode != 0).then_some(User(self.uid))
    }
}

/// `TCP_LISTEN` of Linux.
const LISTENING: u8 = 10;

impl Ends {
    /// `sock_diag` looks one socket up, but a kernel may lack it, as those of sandboxes do. `/proc` lists them all.
    async fn find(self) -> Option<Socket> {
        match sock_diag::find(self) {
            Ok(socket) => Some(socket),
            Err(_) => tokio::task::spawn_blocking(move || proc_net::find(self)).await.ok()?,
        }
    }

    fn remote_or_unspecified(self) -> SocketAddr {
        let nowhere = if self.local.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        self.remote.unwrap_or(SocketAddr::new(nowhere, 0))
    }
}

/// Java and gRPC reach IPv4 addresses through IPv6 sockets.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// What each of the two ways finds. `sock_diag` must agree wherever the kernel has it.
    fn owner(ends: Ends) -> Option<User> {
        let listed = proc_net::find(ends).and_then(|socket| socket.owner());
        if let Ok(socket) = sock_diag::find(ends) {
            assert_eq!(socket.owner(), listed);
        }
        listed
    }

    #[tokio::test]
    async fn a_connection_is_its_owners_until_it_is_closed() {
        let own = Some(User(uzers::get_effective_uid()));
        for (bound, dialled) in [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")] {
            let Ok(listener) = TcpListener::bind((bound, 0)).await else {
                assert_eq!(bound, "::1", "only IPv6 may be missing");
                continue;
            };
            let address = listener.local_addr().unwrap();
            assert_eq!(owner(Ends { local: address, remote: None }), own);

            let Ok(client) = TcpStream::connect((dialled, address.port())).await else {
                assert_ne!(dialled, "127.0.0.1", "only IPv6 may be missing");
                continue;
            };
            let (connection, peer) = listener.accept().await.unwrap();
            assert_eq!(owner(Ends { local: peer, remote: Some(address) }), own);
            assert_eq!(Users::default().check(&connection).await, Ok(()));

            drop(client);
            assert_eq!(owner(Ends { local: peer, remote: Some(address) }), None);
            assert_eq!(Users::default().check(&connection).await, Err(Stranger::Gone));
            assert_eq!(Users::default().and([Guest::Everyone]).check(&connection).await, Ok(()));
        }
    }

    #[tokio::test]
    async fn a_listener_does_not_stand_in_for_a_connection_from_its_port() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(owner(Ends { local: address, remote: Some(address) }), None);
    }

    #[test]
    fn guests_are_names_numbers_or_everyone() {
        assert_eq!("root".parse(), Ok(Guest::One(User::ROOT)));
        assert_eq!("54321".parse(), Ok(Guest::One(User(54321))));
        assert_eq!("*".parse(), Ok(Guest::Everyone));
        assert!("no such user".parse::<Guest>().is_err());
    }
}
