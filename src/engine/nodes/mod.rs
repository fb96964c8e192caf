//! The owner of nodes: what runs on them, and the search for room.

mod capacity;
mod changes;
mod counter;
mod devices;
mod filters;
mod fit_tree;
mod gauge;
mod grouping;
mod mix;
mod node;
mod peers;
mod search;
mod seating;
mod shape;
mod shapes;
mod state;
mod stranding;
mod trial;

pub(crate) use capacity::Capacity;
pub(crate) use devices::Holder;
pub(crate) use node::{Foreign, Node, Resident};
pub(crate) use search::Search;
pub(crate) use shape::Shape;
pub(crate) use state::{Nodes, Schedulable};
pub(crate) use trial::Trial;
