//! The queue tree, with the rules that tie a queue to those above and below it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::bounds::MAX_QUEUES;
use super::field::{Field, Reading, quoted};
use super::limits::{self, LimitsAbove};
use super::path::{self, ROOT};
use super::{
    Acl, ConfigError, QueueConfig, QueueSettings, RECOVERY_QUEUE, Template, properties, resources,
};
use crate::resource::{Name, Quantities};

const KEYS: [&str; 10] = [
    "name",
    "parent",
    "queues",
    "resources",
    "maxapplications",
    "submitacl",
    "adminacl",
    "properties",
    "childtemplate",
    "limits",
];

/// The queues on the way from `root` to the one being read.
struct Ancestor<'a> {
    queue: &'a QueueConfig,
    limits: LimitsAbove<'a>,
    parent: Option<&'a Ancestor<'a>>,
}

fn upward<'a>(first: Option<&'a Ancestor<'a>>) -> impl Iterator<Item = &'a Ancestor<'a>> + Clone {
    std::iter::successors(first, |ancestor| ancestor.parent)
}

/// A queue without its children, and the fields that they are read from and checked against.
struct Head<'a> {
    queue: QueueConfig,
    children: Vec<Field<'a>>,
    children_field: Field<'a>,
}

/// Reads a partition's `queues` and `limits`.
pub fn read_root(
    queues: &Field<'_>,
    partition_limits: &Field<'_>,
    reading: &mut Reading,
) -> Result<QueueConfig, ConfigError> {
    queues.require(queues.is_set(), || "a partition needs queues")?;
    let top = queues.list()?;
    let mut root = None;
    for field in &top {
        if read_name(field, reading)? == ROOT {
            root = Some(field);
        }
    }
    let mut head = match root {
        Some(root) if top.len() == 1 => read_head(root, ROOT.into(), None, reading)?,
        _ => {
            if let Some(root) = root {
                reading.warn(root, "root has other queues beside it, so it becomes root.root");
            }
            let inserted = read_head(&queues.emptied(), ROOT.into(), None, reading)?;
            Head { children: top, children_field: queues.clone(), ..inserted }
        }
    };
    let limits = limits::read(partition_limits, &head.queue, std::iter::empty(), reading)?;
    if head.queue.limits.is_empty() {
        head.queue.limits = limits;
    } else {
        partition_limits.require(
            limits.is_empty() || limits == head.queue.limits,
            || "these differ from the limits of root; keep one of the two lists",
        )?;
    }
    Ok(read_children(head, None, reading)?.0)
}

fn read_name(field: &Field<'_>, reading: &mut Reading) -> Result<String, ConfigError> {
    let name = field.peek("name")?;
    if !name.is_set() {
        // A misspelt key says more than a missing name.
        field.record(KEYS, reading)?;
        return Err(name.error("a queue needs a name"));
    }
    let text = name.text()?.trim();
    path::check_name(text).map_err(|cause| name.error(cause))?;
    Ok(text.to_ascii_lowercase())
}

/// Also returns what the queue adds to the sum of guarantees below its parent.
fn read_children(
    head: Head<'_>,
    parent: Option<&Ancestor<'_>>,
    reading: &mut Reading,
) -> Result<(QueueConfig, Quantities), ConfigError> {
    let Head { mut queue, children: fields, children_field } = head;
    let this = Ancestor { queue: &queue, limits: LimitsAbove::new(&queue), parent };
    let depth = upward(Some(&this)).count() + 1;
    let mut children = Vec::with_capacity(fields.len());
    let mut paths = HashSet::new();
    let mut sums = BTreeMap::<Name, i64>::new();
    for field in &fields {
        let name = read_name(field, reading)?;
        let path = smol_str::format_smolstr!("{}.{name}", queue.path);
        path::check_depth(depth).map_err(|cause| field.error(cause))?;
        field.require(path != RECOVERY_QUEUE, || format!("{RECOVERY_QUEUE} is reserved"))?;
        field.require(paths.insert(path.clone()), || {
            format!("there is already a queue named {}; names ignore case", quoted(&name))
        })?;
        let head = read_head(field, path, Some(&this), reading)?;
        let (child, guaranteed) = read_children(head, Some(&this), reading)?;
        reading.inherit(field, guaranteed.iter().len() * size_of::<(Name, i64)>())?;
        for (resource, amount) in guaranteed.iter() {
            let sum = sums.entry(resource.clone()).or_default();
            *sum = sum.checked_add(amount).ok_or_else(|| {
                field.error(format!("the guarantees of {} overflow 64 bits", quoted(resource)))
            })?;
        }
        children.push(child);
    }

    let sums: Quantities = sums.into_iter().collect();
    let too_much = |excess, bound| {
        children_field.error(format!("the guarantees below add up to too much: {excess} {bound}"))
    };
    if let Some(excess) = resources::excess(&sums, &queue.guaranteed) {
        return Err(too_much(excess, format!("guaranteed to {}", queue.path)));
    }
    if let Some((excess, owner)) = above_max(&sums, Some(&this)) {
        return Err(too_much(excess, format!("max of {owner}")));
    }
    let guaranteed = if queue.guaranteed.is_empty() { sums } else { queue.guaranteed.clone() };
    queue.children = children;
    Ok((queue, guaranteed))
}

fn above_max<'a>(
    amounts: &Quantities,
    first: Option<&'a Ancestor<'a>>,
) -> Option<(String, &'a Name)> {
    // A sum can name any number of resources and a max only a few, so walk the shorter.
    upward(first).find_map(|Ancestor { queue, .. }| {
        let shorter =
            if amounts.iter().len() < queue.max.iter().len() { amounts } else { &queue.max };
        shorter.iter().find_map(|(resource, _)| {
            let (amount, most) = (amounts.get(resource)?, queue.max.get(resource)?);
            (amount > most).then(|| (resources::above(resource, amount, most), &queue.path))
        })
    })
}

fn read_head<'a>(
    field: &Field<'a>,
    path: Name,
    parent: Option<&Ancestor<'_>>,
    reading: &mut Reading,
) -> Result<Head<'a>, ConfigError> {
    let field = field.in_queue(&path);
    reading.queues += 1;
    field.require(reading.queues <= MAX_QUEUES, || {
        format!("over the limit of {MAX_QUEUES} queues")
    })?;
    let [_, is_parent, queues, amounts, applications, submit, admin, own, template, limits] =
        field.record(KEYS, reading)?;
    let above = parent.map(|parent| parent.queue);
    let children = queues.list()?;
    let (guaranteed, max) = read_resources(&amounts, parent, reading)?;

    let base = above.map_or_else(properties::of_root, |above| properties::inherit(&above.settings));
    reading.inherit(&field, path.len() + properties::weight(&base))?;
    let mut queue = QueueConfig {
        path,
        is_parent: is_parent.flag(false)? || !children.is_empty() || above.is_none(),
        max_applications: read_max_applications(&applications, above)?,
        submit_acl: Acl::read(&submit, reading)?,
        admin_acl: Acl::read(&admin, reading)?,
        settings: properties::read(&own, base, reading)?,
        guaranteed,
        max,
        ..QueueConfig::default()
    };
    if above.is_some() && queue.max.is_empty() && properties::sets_factor(&queue.settings) {
        reading.warn(&own, "overcommit-factor has no effect on a queue without a max");
    }
    let own_template = read_template(&template, reading)?;
    if queue.is_parent {
        queue.template = own_template.or_else(|| above?.template.clone());
    } else if own_template.is_some() {
        reading.warn(&template, "ignored on a leaf; set parent: true to create queues below it");
    }
    queue.limits = limits::read(&limits, &queue, upward(parent).map(|a| &a.limits), reading)?;
    Ok(Head { queue, children, children_field: queues })
}

fn read_resources(
    field: &Field<'_>,
    parent: Option<&Ancestor<'_>>,
    reading: &mut Reading,
) -> Result<(Quantities, Quantities), ConfigError> {
    let [guaranteed_field, max_field] = field.record(["guaranteed", "max"], reading)?;
    let guaranteed = resources::read_guarantee(&guaranteed_field, reading)?;
    let max = resources::read(&max_field, reading)?;
    field.require(
        parent.is_some() || (guaranteed.is_empty() && max.is_empty()),
        || "root has what the nodes have, and takes no guaranteed or max",
    )?;
    if let Some(excess) = resources::excess(&guaranteed, &max) {
        return Err(guaranteed_field.error(format!("{excess} of its own max")));
    }
    if let Some((excess, owner)) = above_max(&max, parent) {
        return Err(max_field.error(format!("{excess} max of {owner}")));
    }
    Ok((guaranteed, max))
}

fn read_max_applications(
    field: &Field<'_>,
    parent: Option<&QueueConfig>,
) -> Result<u64, ConfigError> {
    let count = field.count()?;
    if let Some(QueueConfig { path, max_applications: most @ 1.., .. }) = parent {
        field.require((1..=*most).contains(&count), || {
            format!("must be from 1 to {most}, because {path} has maxapplications {most}")
        })?;
    }
    Ok(count)
}

/// An empty template is none.
fn read_template(
    field: &Field<'_>,
    reading: &mut Reading,
) -> Result<Option<Arc<Template>>, ConfigError> {
    if !field.is_set() {
        return Ok(None);
    }
    let [applications, own, amounts] =
        field.record(["maxapplications", "properties", "resources"], reading)?;
    let [guaranteed, max] = amounts.record(["guaranteed", "max"], reading)?;
    let template = Template {
        guaranteed: resources::read_guarantee(&guaranteed, reading)?,
        max: resources::read(&max, reading)?,
        max_applications: applications.count()?,
        settings: properties::read(&own, QueueSettings::default(), reading)?,
    };
    if let Some(excess) = resources::excess(&template.guaranteed, &template.max) {
        reading.warn(&guaranteed, format!("{excess} of its own max"));
    }
    let is_empty = template.guaranteed.is_empty()
        && template.max.is_empty()
        && template.max_applications == 0
        && template.settings.properties.is_empty();
    Ok((!is_empty).then(|| Arc::new(template)))
}
