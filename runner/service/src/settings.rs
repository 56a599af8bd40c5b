//! The service's settings as a TOML file, and the reference that is made of all settings.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::parser::ValueSource;
use clap::{Arg, Command};
use toml::Value;

use crate::options::every_descriptor;
use crate::text::nearest;

/// The arguments of the program, with what the `--config` of `serve` or `doctor` names added as flags.
pub fn with_file(program: Command, mut arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    let Ok(given) = program.clone().ignore_errors(true).try_get_matches_from(&arguments) else { return Ok(arguments) };
    let (Some(("serve" | "doctor", given)), Some(serve)) = (given.subcommand(), program.find_subcommand("serve"))
    else {
        return Ok(arguments);
    };
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(arguments) };
    let known = || serve.get_arguments().filter(|flag| flag.get_id() != "config");
    let mut read = || {
        let text = std::fs::read_to_string(path)?;
        for (name, value) in text.trim_start_matches('\u{feff}').parse::<toml::Table>()? {
            let Some(flag) = known().find(|flag| flag.get_long() == Some(&name.replace('_', "-"))) else {
                match nearest(&name, known().filter_map(Arg::get_long)) {
                    Some(meant) => bail!("there is no setting {name:?}. Did you mean {meant}?"),
                    None => bail!("there is no setting {name:?}. `beam-sponge serve --help` lists them"),
                }
            };
            if given.value_source(flag.get_id().as_str()) != Some(ValueSource::CommandLine) {
                add(&format!("--{}", name.replace('_', "-")), value, &mut arguments)?;
            }
        }
        Ok(())
    };
    read().with_context(|| format!("cannot use the settings in {}", path.display()))?;
    Ok(arguments)
}

fn add(flag: &str, value: Value, arguments: &mut Vec<OsString>) -> Result<()> {
    match value {
        Value::Boolean(is_on) => arguments.extend(is_on.then(|| flag.into())),
        Value::String(text) => arguments.push(format!("{flag}={text}").into()),
        Value::Integer(number) => arguments.push(format!("{flag}={number}").into()),
        Value::Float(number) => arguments.push(format!("{flag}={number}").into()),
        Value::Array(items) => items.into_iter().try_for_each(|item| add(flag, item, arguments))?,
        Value::Table(_) | Value::Datetime(_) => bail!("{flag} takes a string, a number, a boolean or a list"),
    }
    Ok(())
}

/// `docs/settings.md`.
pub fn reference(program: &Command) -> String {
    let mut page = String::from("# Settings\n\n`beam-sponge settings` prints this page.\n\n## Job options\n\n");
    page += "These are pipeline options; Java spells them in camel case. A bad value is refused at submission, and a name\n";
    page += "that is nearly one of these gets a warning.\n\n| option | meaning | default |\n|---|---|---|\n";
    for option in every_descriptor() {
        _ = writeln!(page, "| `{}` | {} | {} |", option.name, option.description, option.default_value);
    }
    for name in ["serve", "worker", "tunnel"] {
        let flags: Vec<_> = program.find_subcommand(name).into_iter().flat_map(Command::get_arguments).collect();
        for section in flags.chunk_by(|a, b| a.get_help_heading() == b.get_help_heading()) {
            let heading =
                section[0].get_help_heading().map(|it| format!(": {}", it.to_lowercase())).unwrap_or_default();
            _ = writeln!(page, "\n## `beam-sponge {name}`{heading}\n\n| flag | meaning | default |\n|---|---|---|");
            section.iter().for_each(|flag| page += &row(flag));
        }
    }
    page
}

fn row(flag: &Arg) -> String {
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let (help, default) = match help.strip_suffix(']').and_then(|help| help.rsplit_once(" [default")) {
        Some((help, default)) => (help, default.trim_start_matches([':', ' ']).to_owned()),
        None => (&*help, flag.get_default_values().iter().map(|it| format!("`{}`", it.display())).collect()),
    };
    let (mut usage, mut help) = (format!("--{}", flag.get_long().unwrap_or_default()), help.to_owned());
    if flag.get_action().takes_values() {
        let is_optional = flag.get_num_args().is_some_and(|count| count.min_values() == 0);
        let value = |name| if is_optional { format!("[={name}]") } else { format!(" {name}") };
        usage.extend(flag.get_value_names().into_iter().flatten().map(value));
        let choices = Vec::from_iter(flag.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())));
        help.extend((!choices.is_empty()).then(|| format!(": {}", choices.join(", "))));
    }
    help.extend(flag.get_env().map(|name| format!(". Also `${}`", name.display())));
    format!("| `{usage}` | {help} | {default} |\n")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_reference_is_current() {
        let (written, current) = (include_str!("../../../docs/settings.md"), super::reference(&crate::Cli::command()));
        assert!(written == current, "run `beam-sponge settings >docs/settings.md`");
    }
}
