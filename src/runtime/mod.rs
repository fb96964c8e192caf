//! One thread for each shim, which owns its engine.
