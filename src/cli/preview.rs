//! What `allot config apply --dry-run` prints.

use std::time::Duration;

use super::output::{Table, inert, note};
use crate::forecast::span;
use crate::proto::admin as pb;

pub fn describe(preview: &pb::PreviewConfigResponse) -> String {
    let mut text = String::new();
    for partition in &preview.partitions {
        if preview.partitions.len() > 1 {
            text += &format!("Partition {}\n\n", inert(&partition.name));
        }
        if partition.partial {
            note(
                "warning: the cluster is too large to follow to the end, so some effects are missing",
            );
        }
        text += &(effects(partition) + &waits(&partition.queues));
    }
    text + "Nothing was changed.\n"
}

fn effects(partition: &pb::PartitionPreview) -> String {
    let mut table = Table::new(["WOULD", "APPLICATION", "QUEUE", "DETAIL"]);
    let mut add = |effect: &str, it: &pb::Subject, detail: &str| {
        table.row([effect, &it.application, &it.queue, detail])
    };
    partition.started.iter().for_each(|it| add("start", it, ""));
    for event in &partition.evictions {
        let victim = event.subject.clone().unwrap_or_default();
        add(
            "be evicted",
            &victim,
            &format!("{} on {}: {}", victim.key, victim.node, event.message),
        );
    }
    partition
        .homeless
        .iter()
        .for_each(|it| add("lose its queue", it, "it goes on there, and nothing new comes"));
    match table.is_empty() {
        true => "No application would start, be evicted or lose its queue.\n\n".to_owned(),
        false => format!("{table}\n"),
    }
}

fn waits(queues: &[pb::QueuePreview]) -> String {
    let mut table = Table::new(["QUEUE", "WAITING", "MEAN WAIT NOW", "WITH THIS FILE"]);
    for queue in queues {
        let words = |waits: Option<pb::QueueWaits>| {
            let pb::QueueWaits { starting, mean_seconds } = waits.unwrap_or_default();
            let mean = span(Duration::try_from_secs_f64(mean_seconds).unwrap_or_default());
            match queue.waiting.saturating_sub(starting) {
                0 => mean,
                _ if starting == 0 => "no start in sight".to_owned(),
                others => format!("{mean}, and {others} with no start in sight"),
            }
        };
        table.row([
            queue.path.clone(),
            queue.waiting.to_string(),
            words(queue.before),
            words(queue.after),
        ]);
    }
    if table.is_empty() { String::new() } else { format!("{table}\n") }
}
