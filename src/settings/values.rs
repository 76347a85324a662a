//! Collects the value of each key from one source after another.

use std::{collections::BTreeMap, env};

use config::{Config, ConfigError};

use super::{FILE_VARIABLE, Settings, format::Node, invalid, keys};
use crate::{Error, Result};

/// The latest value of each key, still as text.
#[derive(Default)]
pub(super) struct Values(BTreeMap<&'static str, Value>);

struct Value {
    /// Just one, unless `is_list`.
    items: Vec<String>,
    is_list: bool,
    /// The file or variable that set it.
    origin: String,
}

impl Values {
    /// Takes our keys from `node`, which lies at the dotted `path` of its document.
    pub(super) fn overlay(&mut self, path: &str, node: &Node, origin: &str) -> Result<()> {
        if !path.is_empty() && !keys::is_ours(path) {
            return Ok(());
        }
        // A `.properties` file writes a list as `key[0]`, `key[1]`, ...
        let (name, index) = path.split_once('[').unzip();
        if let Some(key) = keys::find(name.unwrap_or(path)) {
            return self.set(key, index, node, origin);
        }
        let is_table = path.is_empty() || keys::is_table(path);
        match node {
            Node::Table(entries) if is_table => entries.iter().try_for_each(|(name, child)| {
                let path = format!("{path}.{name}");
                self.overlay(path.trim_start_matches('.'), child, origin)
            }),
            Node::Text(text) if is_table && text.is_empty() => Ok(()),
            _ if path.is_empty() => Err(invalid(format!("{origin} is not a table of keys"))),
            _ if is_table => Err(wrong(path, origin, "expected a table of keys")),
            _ => Err(unknown(path, origin)),
        }
    }

    /// Overlays the process's variables.
    pub(super) fn with_environment(mut self) -> Result<Self> {
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy();
            if !name.starts_with("DISTRIBUTELOCK_") || name == FILE_VARIABLE {
                continue;
            }
            match keys::find(&name) {
                Some(key) => {
                    self.set(key, None, &Node::Text(value.to_string_lossy().into()), &name)?
                }
                None => check_unknown_variable(&name)?,
            }
        }
        Ok(self)
    }

    pub(super) fn into_settings(self) -> Result<Settings> {
        self.deserialize().map_err(|error| match error {
            ConfigError::At { error, key: Some(key), .. } => {
                let key = format!("{}.{key}", keys::TABLE);
                let origin = self.0.get(key.as_str()).map(|value| value.origin.as_str());
                wrong(&key, origin.unwrap_or("the settings"), &error.to_string())
            }
            error => invalid(error.to_string()),
        })
    }

    fn deserialize(&self) -> Result<Settings, ConfigError> {
        let mut config = Config::builder();
        for (key, Value { items, is_list, .. }) in &self.0 {
            let key = &key[keys::TABLE.len() + 1..];
            config = match is_list {
                true => config.set_override(key, items.clone())?,
                false => config.set_override(key, items.concat())?,
            };
        }
        config.build()?.try_deserialize()
    }

    fn set(
        &mut self,
        key: &'static str,
        index: Option<&str>,
        node: &Node,
        origin: &str,
    ) -> Result<()> {
        let Some(mut items) = node.items() else {
            return Err(wrong(key, origin, "expected text: put the value in quotes"));
        };
        if items.concat().contains(char::REPLACEMENT_CHARACTER) {
            return Err(wrong(key, origin, "the value is not UTF-8"));
        }
        let is_list = index.is_some() || matches!(node, Node::List(_));
        if !is_list && items.concat().trim().is_empty() && key != keys::MAY_BE_BLANK {
            return Ok(());
        }
        if index.is_some_and(|index| index != "0]") {
            items.splice(..0, self.0.remove(key).into_iter().flat_map(|earlier| earlier.items));
        }
        let origin = origin.into();
        self.0.insert(key, Value { items, is_list, origin });
        Ok(())
    }
}

fn wrong(key: &str, origin: &str, problem: &str) -> Error {
    invalid(format!("`{key}` in {origin}: {problem}"))
}

fn unknown(path: &str, origin: &str) -> Error {
    // A mistyped separator, as in YAML's `password=secret: `, makes the value part of the key.
    let is_in_key = |c: &char| c.is_alphanumeric() || "._-".contains(*c);
    let path: String = path.chars().take_while(is_in_key).take(100).collect();
    let nearest = keys::nearest(&path);
    invalid(format!("unknown key `{path}` in {origin}; the nearest is `{nearest}`"))
}

/// Refuses a near miss. Any other is only logged, because other software makes up variables with
/// our prefix: Kubernetes sets `<SERVICE>_PORT`, which is near `<BACKEND>_ROOT`.
fn check_unknown_variable(name: &str) -> Result<()> {
    let nearest = keys::variable(keys::nearest(name));
    if strsim::damerau_levenshtein(name, &nearest) <= 2 && !name.ends_with("_PORT") {
        return Err(invalid(format!("unknown variable {name}; the nearest is {nearest}")));
    }
    tracing::warn!("{name} is not a setting and is ignored; the nearest is {nearest}");
    Ok(())
}
