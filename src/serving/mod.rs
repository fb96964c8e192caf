//! What the ports of a server and of a router share: the limits of a request, the status of a
//! failure, and the text of `/metrics`.

pub(crate) mod exposition;
pub mod limits;
pub(crate) mod status;
