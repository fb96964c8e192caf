//! Turns a list of modules into a policy that a queue file can name.

/// Each module has a function `key`, and its name is the policy's. The first is the default.
macro_rules! policies {
    ($(#[$doc:meta])* $name:ident: $facts:ty => $key:ty { $($variant:ident => $module:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            #[default]
            $($variant,)+
        }

        impl $name {
            pub(crate) const NAMED: &[(&str, Self)] = &[$((stringify!($module), Self::$variant),)+];

            pub fn name(self) -> &'static str {
                Self::NAMED[self as usize].0
            }

            pub(crate) fn key(self, facts: $facts) -> $key {
                match self {
                    $(Self::$variant => $module::key(facts),)+
                }
            }
        }
    };
}
pub(super) use policies;
