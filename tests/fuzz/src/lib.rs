//! What `make fuzz` feeds to Sponge's parsers. Each module has `parse`, which tells whether its input was accepted, and
//! `seeds`, valid inputs to start from.

pub mod checkpoint;
pub mod coders;
pub mod pipeline;
pub mod protocol;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().expect("a runtime needs nothing"));

/// Makes a program of a module. Built without `cargo fuzz`, it writes the seeds into the folder that it is given.
#[macro_export]
macro_rules! target {
    ($module:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
            $crate::$module::parse(bytes);
        });

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            let folder = std::path::PathBuf::from(std::env::args_os().nth(1).unwrap_or_default());
            std::fs::create_dir_all(&folder)?;
            let mut seeds = $crate::$module::seeds().into_iter().enumerate();
            seeds.try_for_each(|(number, seed)| std::fs::write(folder.join(format!("seed-{number}")), seed))
        }
    };
}
