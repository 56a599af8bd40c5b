//! Writes the templates of TPC-H's queries to a folder, as `1.sql` to `22.sql`.

use std::path::PathBuf;
use std::{env, fs, io};

use tpchgen::q_and_a::queries::query;

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or_else(|| io::Error::other("name a folder"))?);
    fs::create_dir_all(&folder)?;
    let mut number = 1;
    while let Some(template) = query(number) {
        fs::write(folder.join(format!("{number}.sql")), template)?;
        number += 1;
    }
    Ok(())
}
