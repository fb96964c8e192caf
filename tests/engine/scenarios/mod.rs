//! One short story for each rule. Amounts are cores unless they name a resource.

mod accounts;
mod backfill;
mod constraints;
mod controls;
mod dismissal;
mod explain;
mod gangs;
mod gate;
mod gpus;
mod guarantees;
mod input;
mod life_cycle;
mod long_work;
mod models;
mod moves;
mod nodes;
mod order;
mod preemption;
mod quota;
mod reload;
mod reservations;
mod retries;
mod shares;
mod topology;
mod victims;
mod whole_gangs;
