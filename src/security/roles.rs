//! Who may call what.

use std::sync::Arc;

use tonic::{Request, Status};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// Acts as this `rmID`, and sees nothing of any other.
    Shim(Arc<str>),
    Reader,
    /// A reader who may also ask a router for homes.
    Submitter,
    Admin,
}

/// What a method or a route asks of its caller. An admin may call all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Needs no identity.
    Open,
    /// Any role.
    Known,
    /// Readers.
    Read,
    /// Readers, and shims. The handler must use [`Caller::shim`].
    ReadOwn,
    /// Shims. The handler must use [`Caller::shim`].
    ChangeOwn,
    /// Submitters.
    Submit,
    /// Nobody else.
    Change,
}

/// gRPC methods as `package.Service/Method`, or HTTP routes as `GET /path`, where
/// a last `*` matches any rest. The first match counts. What has none is never served.
pub type Table = &'static [(&'static str, Access)];

pub(super) fn look_up(table: Table, call: &str) -> Option<Access> {
    let matches = |entry: &str| match entry.strip_suffix('*') {
        Some(start) => call.starts_with(start),
        None => call == entry,
    };
    table.iter().find(|(entry, _)| matches(entry)).map(|(_, access)| *access)
}

impl Role {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Shim(_) => "shim",
            Self::Reader => "reader",
            Self::Submitter => "submitter",
            Self::Admin => "admin",
        }
    }

    pub(super) fn has(&self, access: Access) -> bool {
        use Access::*;
        match self {
            Self::Admin => true,
            Self::Reader => matches!(access, Open | Known | Read | ReadOwn),
            Self::Submitter => matches!(access, Open | Known | Read | ReadOwn | Submit),
            Self::Shim(_) => matches!(access, Open | Known | ReadOwn | ChangeOwn),
        }
    }
}

/// The guard leaves this in the extensions of each request that is not [`Access::Open`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub name: Arc<str>,
    pub role: Role,
}

impl Caller {
    /// Every caller of a server that has no identities.
    pub(super) fn anyone() -> Self {
        Self { name: "anyone".into(), role: Role::Admin }
    }

    pub fn is_anyone(&self) -> bool {
        *self == Self::anyone()
    }

    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let caller = request.extensions().get::<Self>().cloned();
        caller.ok_or_else(|| Status::internal("the call has not passed the guard"))
    }

    /// The `rmID` that a request is about. For a shim, an empty one means its own.
    pub fn shim<'a>(&'a self, named: &'a str) -> Result<&'a str, Status> {
        match &self.role {
            Role::Shim(own) if named.is_empty() || named == &**own => Ok(own),
            Role::Shim(own) => Err(Status::permission_denied(format!(
                "{:?} may act only as the shim {own:?}",
                self.name
            ))),
            Role::Reader | Role::Submitter | Role::Admin => Ok(named),
        }
    }
}
