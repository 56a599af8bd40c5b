//! The script that a new VM runs. However that ends, the VM powers off, which terminates it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sponge_provider::Boot;

/// EC2 takes 16 KiB of user data, and the set-up is in there in Base64.
const MOST_SETUP_BYTES: usize = 11 << 10;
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
pub(crate) fn user_data(boot: &Boot, setup: Option<&[u8]>) -> String {
    STANDARD.encode(script(boot, setup))
}

fn script(Boot { name, coordinator, key, slots }: &Boot, setup: Option<&[u8]>) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let setup = setup.map_or(String::new(), |setup| {
        let encoded = STANDARD.encode(setup);
        format!("timeout {SETUP_SECONDS} sh -ec \"$(echo {encoded} | base64 -d)\"\n")
    });
    format!(
        "#!/bin/sh\ntrap poweroff EXIT\nset -e\nPATH=$PATH:/usr/local/bin\n{setup}\
         beam-sponge worker --coordinator={} --machine={} --slots={slots} --give-up-after={GIVE_UP_SECONDS} \
         --spot-notices --cluster-key=/dev/stdin <<'KEY'\n{key}\nKEY\n",
        quote(coordinator),
        quote(name),
    )
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Runs the script with functions in place of `poweroff` and the worker. Returns what they print.
    fn run(setup: &str, status: u8) -> String {
        let boot = Boot { name: "it's $(x)".into(), coordinator: "[::1]:7".into(), key: "00ff".into(), slots: 2 };
        let script =
            script(&boot, Some(setup.as_bytes())).replace("beam-sponge ", "program ").replace("poweroff", "off");
        let stubs = format!("off() {{ echo off; }}; program() {{ echo \"$2\" \"$3\"; cat; return {status}; }}\n");
        String::from_utf8(Command::new("sh").args(["-c", &(stubs + &script)]).output().unwrap().stdout).unwrap()
    }

    #[test]
    fn the_vm_powers_off_however_its_script_ends() {
        let whole = "'ready'\n--coordinator=[::1]:7 --machine=it's $(x)\n00ff\noff\n";
        assert_eq!([run("echo \"'ready'\"", 0), run("echo \"'ready'\"", 1)], [whole; 2]);
        assert_eq!(run("false\necho ready", 0), "off\n");
    }
}
