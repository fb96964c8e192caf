//! YAML events to a tree. A scalar keeps its text, so that decimals stay exact,
//! and an alias shares its anchor's value, so that it costs nothing until read.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, ScanError};

use super::ConfigError;
use super::bounds::{MAX_FILE_BYTES, MAX_YAML_DEPTH, MAX_YAML_VALUES};
use super::field::quoted;

#[derive(Clone)]
pub struct Node<'t> {
    pub line: usize,
    pub value: Value<'t>,
}

#[derive(Clone)]
pub enum Value<'t> {
    Null,
    Text(Cow<'t, str>),
    List(Rc<[Node<'t>]>),
    Map(Rc<[Entry<'t>]>),
}

#[derive(Clone)]
pub struct Entry<'t> {
    pub key: Cow<'t, str>,
    /// On the line of the key.
    pub node: Node<'t>,
}

/// How much a value holds once its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

struct Anchored<'t> {
    value: Value<'t>,
    size: Size,
    height: usize,
}

/// A list or map whose end has not come yet.
struct Open<'t> {
    line: usize,
    anchor: usize,
    size_before: Size,
    height: usize,
    items: Vec<Node<'t>>,
}

#[derive(Default)]
struct Builder<'t> {
    open: Vec<Open<'t>>,
    anchors: HashMap<usize, Anchored<'t>>,
    size: Size,
    document: Option<Node<'t>>,
}

pub fn parse(text: &str) -> Result<Node<'_>, ConfigError> {
    let options = granit_parser::options! {
        emit_comments: false,
        flow_nesting_limit: MAX_YAML_DEPTH + 1,
        block_nesting_limit: MAX_YAML_DEPTH + 1,
    };
    let mut builder = Builder::default();
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| syntax_error(text, &error))?;
        builder.handle(event, span.start.line())?;
    }
    Ok(builder.document.unwrap_or(Node { line: 1, value: Value::Null }))
}

fn syntax_error(text: &str, error: &ScanError) -> ConfigError {
    let line = error.marker().line();
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim_ascii();
    let bare_star = source.split([' ', '[', ']', ',', '}']).any(|word| word == "*");
    // It looks like a space, and the parser may stumble only on the next line.
    let false_space = (1..=line)
        .zip(text.lines())
        .skip(line.saturating_sub(2))
        .find(|(_, it)| it.contains('\u{a0}'));
    let hint = match false_space {
        Some((line, _)) => format!("; line {line} has a no-break space in place of a space"),
        None if bare_star => "; write a wildcard in quotes, as \"*\"".into(),
        None => String::new(),
    };
    ConfigError::at(line, format!("{} is not valid YAML: {}{hint}", quoted(source), error.info()))
}

impl<'t> Builder<'t> {
    fn handle(&mut self, event: Event<'t>, line: usize) -> Result<(), ConfigError> {
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let size = Size { values: 1, bytes: value.len() };
                self.grow(size, 0, line)?;
                let is_null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let value = if is_null { Value::Null } else { Value::Text(value) };
                self.finish(Anchored { value, size, height: 0 }, anchor_id, line)
            }
            Event::Alias { anchor_id, .. } => {
                let Some(&Anchored { ref value, size, height }) = self.anchors.get(&anchor_id)
                else {
                    return Err(ConfigError::at(line, "an alias stands inside its own anchor"));
                };
                let value = value.clone();
                self.grow(size, height, line)?;
                self.finish(Anchored { value, size, height }, 0, line)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let size_before = self.size;
                self.grow(Size { values: 1, bytes: 0 }, 1, line)?;
                let items = Vec::new();
                self.open.push(Open { line, anchor: anchor_id, size_before, height: 1, items });
                Ok(())
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Value::List(items.into()))),
            Event::MappingEnd { .. } => self.close(map),
            _ => Ok(()),
        }
    }

    fn grow(&mut self, size: Size, height: usize, line: usize) -> Result<(), ConfigError> {
        self.size.values += size.values;
        self.size.bytes += size.bytes;
        let excess = if self.size.values > MAX_YAML_VALUES {
            format!("{MAX_YAML_VALUES} values")
        } else if self.size.bytes > MAX_FILE_BYTES {
            format!("{} MiB", MAX_FILE_BYTES >> 20)
        } else if self.open.len() + height > MAX_YAML_DEPTH {
            format!("{MAX_YAML_DEPTH} levels of nesting")
        } else {
            return Ok(());
        };
        let cause = format!("with any aliases expanded, the file is over the limit of {excess}");
        Err(ConfigError::at(line, cause))
    }

    fn close(
        &mut self,
        build: fn(Vec<Node<'t>>) -> Result<Value<'t>, ConfigError>,
    ) -> Result<(), ConfigError> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let size = Size {
            values: self.size.values - open.size_before.values,
            bytes: self.size.bytes - open.size_before.bytes,
        };
        let value = build(open.items)?;
        self.finish(Anchored { value, size, height: open.height }, open.anchor, open.line)
    }

    fn finish(
        &mut self,
        done: Anchored<'t>,
        anchor: usize,
        line: usize,
    ) -> Result<(), ConfigError> {
        if anchor != 0 {
            self.anchors.insert(anchor, Anchored { value: done.value.clone(), ..done });
        }
        let node = Node { line, value: done.value };
        if let Some(parent) = self.open.last_mut() {
            parent.height = parent.height.max(done.height + 1);
            parent.items.push(node);
        } else if !matches!(node.value, Value::Null) && self.document.replace(node).is_some() {
            return Err(ConfigError::at(line, "a second YAML document starts here; keep one"));
        }
        Ok(())
    }
}

/// Pairs keys with values, and applies `<<`: the map's own keys win, then the earlier merge.
fn map(items: Vec<Node<'_>>) -> Result<Value<'_>, ConfigError> {
    let mut entries = Vec::with_capacity(items.len() / 2);
    let mut merges = Vec::new();
    let mut seen = HashSet::new();
    let mut items = items.into_iter();
    while let (Some(Node { line, value: key }), Some(node)) = (items.next(), items.next()) {
        let Value::Text(key) = key else {
            return Err(ConfigError::at(line, "a key must be text"));
        };
        match node.value {
            Value::List(ref maps) if key == "<<" => merges.extend(maps.iter().cloned()),
            _ if key == "<<" => merges.push(node),
            _ if !seen.insert(key.clone()) => {
                return Err(ConfigError::at(line, format!("the key {} is repeated", quoted(&key))));
            }
            value => entries.push(Entry { key, node: Node { line, value } }),
        }
    }
    for merge in merges {
        let Value::Map(merged) = merge.value else {
            return Err(ConfigError::at(merge.line, "<<: only maps can be merged"));
        };
        entries.extend(merged.iter().filter(|entry| seen.insert(entry.key.clone())).cloned());
    }
    Ok(Value::Map(entries.into()))
}
