use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Node, deeper};

pub(super) fn parse(text: &str) -> Result<Vec<Node>, String> {
    Ok(vec![node(decode(text)?, 0)?])
}

fn node(value: &RawValue, depth: usize) -> Result<Node, String> {
    let text = value.get();
    let child = |value| node(value, deeper(depth)?);
    Ok(match text.chars().next() {
        Some('{') => {
            let entries = decode::<BTreeMap<String, &RawValue>>(text)?.into_iter();
            let entries = entries.map(|(key, value)| Ok((key, child(value)?)));
            Node::Table(entries.collect::<Result<_, String>>()?)
        }
        Some('[') => {
            let items = decode::<Vec<&RawValue>>(text)?.into_iter();
            Node::List(items.map(child).collect::<Result<_, _>>()?)
        }
        Some('"') => Node::Text(decode::<String>(text)?.into()),
        _ if text == "null" => Node::Text("".into()),
        _ => Node::Text(text.into()),
    })
}

fn decode<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}
