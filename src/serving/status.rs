//! The gRPC status of each way in which a call can fail.

use tonic::{Code, Status};

use crate::engine::{NotFound, Rejection};
use crate::runtime::{Closed, LookupError, RegisterError};
use crate::store::StoreError;

/// A message travels in a header, and clients refuse large ones.
const MESSAGE_BYTES: usize = 2048;

pub fn status(code: Code, message: impl ToString) -> Status {
    let mut message = message.to_string();
    message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
    Status::new(code, message)
}

pub fn shutting_down() -> Status {
    Status::unavailable("the server is shutting down")
}

impl From<Closed> for Status {
    fn from(closed: Closed) -> Self {
        let code = match closed {
            Closed::Superseded | Closed::Reregistered => Code::Aborted,
            Closed::Removed => Code::FailedPrecondition,
            Closed::Failed | Closed::Standby => Code::Unavailable,
        };
        status(code, closed)
    }
}

impl From<LookupError> for Status {
    fn from(error: LookupError) -> Self {
        let code = match error {
            LookupError::NoShims | LookupError::Unknown(_) => Code::NotFound,
            LookupError::Ambiguous(..) => Code::InvalidArgument,
        };
        status(code, error)
    }
}

impl From<RegisterError> for Status {
    fn from(error: RegisterError) -> Self {
        let code = match error {
            RegisterError::TooManyShims | RegisterError::Thread(_) => Code::ResourceExhausted,
            RegisterError::Standby => Code::Unavailable,
        };
        status(code, error)
    }
}

impl From<NotFound> for Status {
    fn from(error: NotFound) -> Self {
        status(Code::NotFound, error)
    }
}

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        status(Code::InvalidArgument, rejection)
    }
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        let code = match error {
            StoreError::Full { .. } => Code::ResourceExhausted,
            StoreError::Damaged { .. } => Code::DataLoss,
            StoreError::InUse(_) | StoreError::Newer { .. } => Code::FailedPrecondition,
            StoreError::Unavailable { .. } | StoreError::NotLeader | StoreError::Conflict(_) => {
                Code::Unavailable
            }
        };
        status(code, error)
    }
}
