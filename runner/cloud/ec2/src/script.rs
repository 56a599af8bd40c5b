//! The script that a new VM runs. However that ends, the VM powers off, which terminates it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sponge_provider::Boot;

/// EC2 takes 16 KiB of user data, and the set-up is in there in Base64.
const MOST_SETUP_BYTES: usize = 11 << 10;
/// The worker and the code of its job run as this user.
const USER: &str = "beam-sponge";
const SETUP_SECONDS: u32 = 600;
/// A worker that has had no service for this long ends its VM.
const GIVE_UP_SECONDS: u32 = 120;

pub(crate) fn check_setup(setup: Option<&[u8]>) -> Result<(), String> {
    match setup.map_or(0, <[u8]>::len) {
        ..=MOST_SETUP_BYTES => Ok(()),
        bytes => Err(format!("The set-up script has {bytes} bytes, and EC2 has room for {MOST_SETUP_BYTES}.")),
    }
}

/// In Base64, as the API wants it.
pub(crate) fn user_data(boot: &Boot, region: &str, setup: Option<&[u8]>) -> String {
    STANDARD.encode(script(boot, region, setup))
}

fn script(Boot { name, coordinator, join_token, slots }: &Boot, region: &str, setup: Option<&[u8]>) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let setup = setup.map_or(String::new(), |setup| {
        let encoded = STANDARD.encode(setup);
        format!("timeout {SETUP_SECONDS} sh -ec \"$(echo {encoded} | base64 -d)\"\n")
    });
    let (region, coordinator, name, join_token) = (quote(region), quote(coordinator), quote(name), quote(join_token));
    format!(
        "#!/bin/sh\n\
         trap poweroff EXIT\n\
         set -e\n\
         export PATH=$PATH:/usr/local/bin AWS_REGION={region} AWS_DEFAULT_REGION={region}\n\
         {setup}\
         id {USER} >/dev/null 2>&1 || useradd --system --create-home {USER}\n\
         runuser -u {USER} -- env PATH=\"$PATH\" beam-sponge worker --coordinator={coordinator} --machine={name} \
         --slots={slots} --give-up-after={GIVE_UP_SECONDS} --spot-notices --join-token={join_token}\n"
    )
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Runs the script with functions in place of `poweroff` and the worker. Returns what they print.
    fn run(setup: &str, status: u8) -> String {
        let (name, coordinator) = ("it's $(x)".into(), "[::1]:7".into());
        let boot = Boot { name, coordinator, join_token: "00ff".into(), slots: 2 };
        let script = script(&boot, "eu-west-1", Some(setup.as_bytes())).replace("poweroff", "off");
        let worker = format!("echo \"$2\" \"$8\" \"$9\" $AWS_REGION; return {status}");
        let stubs = format!("off() {{ echo off; }}; id() {{ true; }}; runuser() {{ {worker}; }}\n");
        String::from_utf8(Command::new("sh").args(["-c", &(stubs + &script)]).output().unwrap().stdout).unwrap()
    }

    #[test]
    fn the_vm_powers_off_however_its_script_ends() {
        let whole = "'ready'\nbeam-sponge --coordinator=[::1]:7 --machine=it's $(x) eu-west-1\noff\n";
        assert_eq!([run("echo \"'ready'\"", 0), run("echo \"'ready'\"", 1)], [whole; 2]);
        assert_eq!(run("false\necho ready", 0), "off\n");
    }
}
