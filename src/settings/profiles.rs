//! Spring's profiles: a document with `spring.config.activate.on-profile` counts only while that
//! profile is active. Ignoring this would give production the settings of development.

use std::env;

use super::{format::Node, keys};

/// The documents that apply, in their order.
pub(super) fn select(documents: Vec<Node>) -> Result<Vec<Node>, String> {
    let active = active(&documents);
    let mut selected = Vec::new();
    for document in documents.into_iter().filter(concerns_us) {
        let conditions = conditions(&document);
        if conditions.iter().any(|text| text.contains(['&', '|', '('])) {
            return Err("profile expressions with & or | are not supported".into());
        }
        let holds = |condition: &String| match condition.strip_prefix('!') {
            Some(profile) => !active.iter().any(|active| active == profile),
            None => active.contains(condition),
        };
        if conditions.is_empty() || conditions.iter().any(holds) {
            selected.push(document);
        }
    }
    Ok(selected)
}

fn active(documents: &[Node]) -> Vec<String> {
    let variable = names(env::var("SPRING_PROFILES_ACTIVE").ok());
    let in_file = documents.iter().rev().map(|document| lookup(document, "spring.profiles.active"));
    let mut sources = [variable].into_iter().chain(in_file);
    sources.find(|names| !names.is_empty()).unwrap_or(vec!["default".into()])
}

fn conditions(document: &Node) -> Vec<String> {
    // Before Spring Boot 2.4 the key was `spring.profiles`.
    ["spring.config.activate.onprofile", "spring.profiles"]
        .map(|path| lookup(document, path))
        .concat()
}

fn concerns_us(document: &Node) -> bool {
    match document {
        Node::Table(entries) => entries.iter().any(|(key, _)| keys::is_ours(key)),
        _ => true,
    }
}

/// The names listed at a dotted path, however its parts are nested.
fn lookup(node: &Node, path: &str) -> Vec<String> {
    let Node::Table(entries) = node else {
        return Vec::new();
    };
    let found = entries.iter().map(|(key, child)| match path.strip_prefix(&keys::relaxed(key)) {
        Some("") => names(child.items().unwrap_or_default()),
        Some(rest) if rest.starts_with('.') => lookup(child, &rest[1..]),
        _ => Vec::new(),
    });
    found.flatten().collect()
}

fn names(lists: impl IntoIterator<Item = String>) -> Vec<String> {
    let joined = Vec::from_iter(lists).join(",");
    let names = joined.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.map(String::from).collect()
}
