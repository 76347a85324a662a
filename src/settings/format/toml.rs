use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::Node;

pub(super) fn parse(text: &str) -> Result<Vec<Node>, String> {
    let table = DeTable::parse(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        format!("line {line}: {}", error.message())
    })?;
    Ok(vec![node(&DeValue::Table(table.into_inner()), 0..0, text)])
}

fn node(value: &DeValue<'_>, span: Range<usize>, text: &str) -> Node {
    let child = |child: &toml::Spanned<DeValue<'_>>| node(child.get_ref(), child.span(), text);
    match value {
        DeValue::Table(table) => {
            let entries =
                table.iter().map(|(key, value)| (key.get_ref().to_string(), child(value)));
            Node::Table(entries.collect())
        }
        DeValue::Array(items) => Node::List(items.iter().map(child).collect()),
        DeValue::String(string) => Node::Text(string.as_ref().into()),
        _ => Node::Text(text[span].into()),
    }
}
