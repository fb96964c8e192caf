//! Placeholders exist only in the core. So their nodes are written on one of the
//! gang's pods, the *keeper*, from which the next leader can replay them.

use std::sync::Arc;

use super::Gang;
use crate::objects::{Key, Pod};
use crate::shim::known::{Known, Stage};
use crate::translate::application;
use crate::translate::gang::{Layout, Record};

/// Half of what a pod's annotations may hold. Nodes beyond it go unrecorded.
const RECORD_BYTES_MAX: usize = 128 << 10;

impl Gang {
    /// The pod to write a new record on, and its text, unless none is due.
    pub fn begin_record<'a>(
        &mut self,
        known: &Known,
        uids: impl Iterator<Item = &'a Key>,
    ) -> Option<(Arc<Pod>, String)> {
        if self.is_recording {
            return None;
        }
        let pods: &Vec<_> = &uids.filter_map(|uid| known.pod(uid)).cloned().collect();
        let current = pods.iter().find(|pod| pod.metadata.uid == self.keeper);
        let keeper = current.or_else(|| application::originator(pods))?;
        let groups = self.layout(known, pods);
        let nothing_placed = groups.is_empty() && self.has_placeholders() && !self.is_recorded();
        let vacant = self.seats.vacant().map(|(at, count)| (self.groups()[at].name.clone(), count));
        let text = Record::text(keeper, groups, vacant.collect());
        let is_awaited = || pods.iter().any(|pod| known.pods().is_tentative(&pod.metadata.uid));
        if self.recorded.as_ref() == Some(&text) || (nothing_placed && !is_awaited()) {
            return None;
        }
        (self.keeper, self.is_recording) = (keeper.metadata.uid.clone(), true);
        Some((keeper.clone(), text))
    }

    /// `text` is what was written, if anything. Returns whether this gang began that write.
    pub fn end_record(&mut self, keeper: &Key, text: Option<String>) -> bool {
        let is_ours = self.keeper == *keeper && std::mem::take(&mut self.is_recording);
        if is_ours && text.is_some() {
            self.recorded = text;
        }
        is_ours
    }

    /// Empty once there is nothing left that a replay would have to hold room for.
    fn layout(&self, known: &Known, pods: &[Arc<Pod>]) -> Layout {
        let member =
            |pod: &Arc<Pod>| Some((self.group_of(pod)?.0, known.pods().get(&pod.metadata.uid)?));
        let members: Vec<_> = pods.iter().filter_map(member).collect();
        let mut layout = Layout::new();
        if !self.has_placeholders()
            && members.iter().all(|(_, it)| it.stage() == Some(Stage::Bound))
        {
            return layout;
        }
        let any_waits = members.iter().any(|(_, state)| state.node().is_none());
        let replaced =
            self.replaced.iter().filter(|_| any_waits).map(|(of, on)| (*of, Some(on.as_str())));
        let placeholders = self.placeholders.values().map(|it| (it.group, it.node.as_deref()));
        let members = members.iter().map(|(group, state)| (*group, state.node()));
        let mut bytes = 0;
        for (group, node) in placeholders.chain(replaced).chain(members) {
            let Some(node) = node else { continue };
            let name = &self.spec.groups[group].name;
            let nodes = layout.get(name);
            if !nodes.is_some_and(|nodes| nodes.contains_key(node)) {
                bytes += node.len() + r#""":1000,"#.len();
                bytes += nodes.map_or(name.len() + r#""":{},"#.len(), |_| 0);
                if bytes > RECORD_BYTES_MAX {
                    continue;
                }
            }
            *layout.entry(name.clone()).or_default().entry(node.to_owned()).or_default() += 1;
        }
        layout
    }
}
