use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Deserializer};

use super::{Meta, fields};

fields! {
    pub struct Job {
        pub metadata: Meta,
        pub spec: Run,
    }

    pub struct Run {
        pub active_deadline_seconds: u64,
        /// A fingerprint of what its containers run.
        #[serde(rename = "template", deserialize_with = "programs")]
        pub programs: u64,
    }
}

fn programs<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    fields! {
        struct Template {
            spec: Spec,
        }

        struct Spec {
            containers: Vec<Program>,
        }

        #[derive(Hash)]
        struct Program {
            image: String,
            command: Vec<String>,
            args: Vec<String>,
        }
    }
    let mut hasher = DefaultHasher::new();
    Template::deserialize(from)?.spec.containers.hash(&mut hasher);
    Ok(hasher.finish())
}
