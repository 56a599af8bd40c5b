//! The value of the option that says which profile a job has.

use std::str::FromStr;

#[derive(Debug, Clone)]
pub enum ProfileName {
    Auto,
    Off,
    Given(String),
}

impl FromStr for ProfileName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        match name {
            "auto" => Ok(Self::Auto),
            "off" => Ok(Self::Off),
            _ if is_plain && (1..=100).contains(&name.len()) => Ok(Self::Given(name.into())),
            _ => Err(format!("{name:?} is not auto, off, or a name of up to 100 letters, digits, - and _")),
        }
    }
}
