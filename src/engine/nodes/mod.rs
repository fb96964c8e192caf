//! The owner of nodes: what runs on them, and the search for room.

mod capacity;
mod changes;
mod check;
mod counter;
mod devices;
mod filters;
mod fit_tree;
mod flux;
mod gauge;
mod grouping;
mod matcher;
mod mix;
mod models;
mod node;
mod orders;
mod peers;
mod pool;
mod search;
mod seating;
mod shape;
mod shapes;
mod sources;
mod state;
mod stranding;
mod topology;
mod trial;

pub(crate) use capacity::Capacity;
pub(crate) use devices::Holder;
pub(crate) use mix::Mix;
pub(crate) use models::Models;
pub(crate) use node::{Foreign, Node, Resident};
pub(crate) use orders::Exposure;
pub(crate) use search::Search;
pub(crate) use shape::Shape;
pub(crate) use state::{Nodes, Schedulable};
pub(crate) use trial::Trial;
