//! Volcano's Queue.

use super::queue::{Notes, Queue, Quota, amount, resource_name};
use crate::cli::output::Amounts;
use crate::config::ConfigError;
use crate::config::field::Field;
use crate::resource::{MEMORY, VCORE};

const READ: [&str; 7] =
    ["parent", "capability", "deserved", "guarantee", "weight", "priority", "reclaimable"];

/// `None` for Volcano's root, which is ours too.
pub fn queue(name: &str, object: &Field, notes: &mut Notes) -> Result<Option<Queue>, ConfigError> {
    let spec = object.peek("spec")?;
    notes.rest(&spec, &READ, &[("dequeueStrategy", "traverse")])?;
    if matches!(object.peek("status")?.peek("state")?.text()?, "Closed" | "Closing") {
        notes.add("it is closed, and will be open");
    }
    if object.peek("metadata")?.peek("annotations")?.peek("volcano.sh/hierarchy")?.is_set() {
        notes.lost("the annotation volcano.sh/hierarchy");
    }

    let mut max = amounts(&spec.peek("capability")?)?;
    // To Volcano, no cores or no memory means no limit.
    max.retain(|resource, most| *most > 0 || ![VCORE, MEMORY].contains(&resource.as_str()));
    let mut guaranteed = amounts(&spec.peek("deserved")?)?;
    for (resource, kept) in amounts(&spec.peek("guarantee")?.peek("resource")?)? {
        notes.add("its guarantee is lent while it is idle, and taken back by preemption");
        let deserved = guaranteed.entry(resource).or_default();
        *deserved = kept.max(*deserved);
    }
    if name == "root" {
        if !max.is_empty() || !guaranteed.is_empty() {
            notes.lost("the quota of the root");
        }
        return Ok(None);
    }

    let parent = Some(spec.peek("parent")?.text()?).filter(|it| *it != "root");
    let mut queue = Queue::new(name, parent.unwrap_or_default(), Quota::Stated { guaranteed, max });
    queue.set("share.weight", spec.peek("weight")?.count()?.max(1));
    if let priority @ 1.. = spec.peek("priority")?.count()? {
        queue.set("priority.offset", priority);
    }
    if !spec.peek("reclaimable")?.flag(true)? {
        queue.set("preemption.policy", "disabled");
    }
    Ok(Some(queue))
}

fn amounts(map: &Field) -> Result<Amounts, ConfigError> {
    let entries = map.entries()?.into_iter().map(|(name, field)| (resource_name(name), field));
    entries.map(|(name, field)| Ok((name.to_owned(), amount(name, &field)?))).collect()
}
