//! The owner of nodes: what runs on them, and the search for room.

mod changes;
mod counter;
mod filters;
mod fit_tree;
mod grouping;
mod node;
mod peers;
mod search;
mod shape;
mod shapes;
mod state;
mod trial;

pub(crate) use node::{Capacity, Foreign, Node, Resident};
pub(crate) use search::Search;
pub(crate) use shape::Shape;
pub(crate) use state::{Nodes, Schedulable};
pub(crate) use trial::Trial;
