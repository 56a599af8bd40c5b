//! The flag that opens loopback ports to other users of the machine.

use sponge_users::{Guest, Users};

#[derive(Debug, clap::Args)]
pub struct GuestArgs {
    /// A user of this machine, by name or number, who may connect without a token, or `*` for all. They can then run
    /// any code as this user [default: only this user and root]
    #[arg(long, value_name = "USER", env = "SPONGE_ALLOW_USER", value_delimiter = ',')]
    allow_user: Vec<Guest>,
}

impl GuestArgs {
    /// Opens every port of this process to them.
    pub fn admit(self) {
        Users::invite(self.allow_user);
    }
}
