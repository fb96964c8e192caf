//! How a federation's work was spread.

use std::collections::BTreeMap;

use serde_json::Value;

use super::figures::wait_figures;
use super::measures::completed;
use super::{Member, Run};

pub fn members(run: &Run) -> Value {
    let jobs = &run.record.jobs;
    let mut routed = vec![(0, Vec::new()); run.members.len()];
    for (record, span) in jobs.iter().zip(&run.measures.spans) {
        if let Some((count, waits)) = record.member.map(|member| &mut routed[member]) {
            *count += 1;
            waits.extend(span.map(|(start, _)| start.saturating_sub(record.job.submit)));
        }
    }
    let mut work = vec![BTreeMap::<&str, f64>::new(); run.members.len()];
    for pod in completed(&run.record) {
        let Some(member) = jobs[pod.job].member else { continue };
        for (resource, amount) in jobs[pod.job].job.amounts() {
            *work[member].entry(resource).or_default() +=
                amount * (pod.end - pod.start).as_secs_f64();
        }
    }
    let seconds = (run.measures.period.1 - run.measures.period.0).as_secs_f64().max(0.001);
    let rows = run.members.iter().zip(routed).zip(work).map(|((member, routed), work)| {
        let (Member { name, nodes, capacity }, (count, waits)) = (member, routed);
        let shares = work.iter().filter_map(|(name, used)| Some(used / capacity.get(*name)?));
        let mut row = wait_figures(name, waits);
        row["nodes"] = (*nodes).into();
        row["jobs"] = count.into();
        row["used"] = (shares.fold(0.0, f64::max) / seconds).into();
        row
    });
    rows.collect()
}
