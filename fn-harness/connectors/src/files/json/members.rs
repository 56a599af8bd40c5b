//! Checks that each column of a schema is in some record. One that is misspelt would otherwise be read as all nulls.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use arrow::datatypes::{DataType, Fields};
use serde_json::Value;

use crate::files::partition::Partition;

const MOST_SHOWN_NAMES: usize = 20;

/// Which fields of a schema, or of a struct within it, have been met.
pub(super) struct Census {
    members: Vec<Member>,
    /// Some of the names that the objects have.
    names: BTreeSet<String>,
}

struct Member {
    name: String,
    is_met: bool,
    /// For a struct, or lists of them.
    inner: Option<Census>,
}

impl Census {
    pub fn new(fields: &Fields) -> Self {
        let members = fields.iter().map(|field| {
            let mut data_type = field.data_type();
            while let DataType::List(item) = data_type {
                data_type = item.data_type();
            }
            let inner = if let DataType::Struct(fields) = data_type { Some(Self::new(fields)) } else { None };
            Member { name: field.name().clone(), is_met: false, inner }
        });
        Self { members: members.collect(), names: BTreeSet::new() }
    }

    pub fn is_complete(&self) -> bool {
        self.members.iter().all(|member| member.is_met && member.inner.as_ref().is_none_or(Self::is_complete))
    }

    pub fn count_partition(&mut self, partition: &Partition) {
        for member in &mut self.members {
            member.is_met |= partition.has(&member.name);
        }
    }

    /// Stops once it is complete, which the first record usually makes it.
    pub fn count<'a>(&mut self, mut records: impl Iterator<Item = &'a [u8]>) {
        while !self.is_complete()
            && let Some(record) = records.next()
        {
            match serde_json::from_slice(record) {
                Ok(value) => self.count_value(&value),
                Err(_) => self.count_text(&String::from_utf8_lossy(record)),
            }
        }
    }

    /// A record that is no strict JSON has whatever it mentions. The reader takes it, or reports it with its line.
    fn count_text(&mut self, record: &str) {
        for member in &mut self.members {
            member.is_met |= record.contains(&format!("\"{}\"", member.name));
            if let Some(inner) = &mut member.inner {
                inner.count_text(record);
            }
        }
    }

    fn count_value(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.count_value(item)),
            Value::Object(object) => {
                self.names.extend(object.keys().take(MOST_SHOWN_NAMES - self.names.len()).cloned());
                for member in &mut self.members {
                    let Some(value) = object.get(&member.name) else { continue };
                    member.is_met = true;
                    if let Some(inner) = &mut member.inner {
                        inner.count_value(value);
                    }
                }
            }
            _ => {}
        }
    }

    /// Objects that have no members at all say nothing against the schema.
    pub fn check(&self) -> Result<()> {
        self.check_within("")
    }

    fn check_within(&self, prefix: &str) -> Result<()> {
        for Member { name, is_met, inner } in &self.members {
            let name = format!("{prefix}{name}");
            if !is_met && !self.names.is_empty() {
                bail!("no record has the column {name:?}. The members there are {:?}", Vec::from_iter(&self.names));
            }
            if let Some(inner) = inner {
                inner.check_within(&format!("{name}."))?;
            }
        }
        Ok(())
    }
}
