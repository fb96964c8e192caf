//! The most that a configuration may hold. docs/configuration.md states these.

pub const MAX_FILE_BYTES: usize = 32 << 20;
/// Keys, values, lists and maps, with each alias counted as what it stands for.
pub const MAX_YAML_VALUES: usize = 4_000_000;
/// A level of queues takes a list and a map.
pub const MAX_YAML_DEPTH: usize = 2 * MAX_QUEUE_DEPTH + 32;
pub const MAX_PARTITIONS: usize = 1_000;
/// In all partitions together.
pub const MAX_QUEUES: usize = 250_000;
/// The names in a path, `root` included. It holds for dynamic queues too.
pub const MAX_QUEUE_DEPTH: usize = 128;
pub const MAX_QUEUE_NAME_BYTES: usize = 64;
/// In one `max`, `guaranteed`, `maxresources`, `resourceweights` or quota tag.
pub const MAX_RESOURCES: usize = 256;
/// Paths, properties and limits passed down and guarantees passed up, summed over all queues.
pub const MAX_INHERITED_BYTES: usize = 256 << 20;
/// Regular expressions in placement filters.
pub const MAX_PATTERNS: usize = 1_000;
/// One regular expression, compiled.
pub const MAX_PATTERN_BYTES: usize = 256 << 10;
/// Further warnings are only counted.
pub const MAX_WARNINGS: usize = 1_000;
