//! A CSV list of nodes: one a row.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use csv::StringRecord;
use smol_str::format_smolstr;

use super::table::{self, Amount, Table};
use super::{Faults, NODES_MAX, Node};
use crate::resource::{MEMORY, Name, Quantities, VCORE};

const DEFAULT_GPU: &str = "nvidia.com/gpu";

#[derive(PartialEq)]
enum Column {
    Name,
    Model,
    Resource(Amount),
}

impl table::Column for Column {
    fn is_numeric(&self) -> bool {
        matches!(self, Self::Resource(_))
    }
}

/// Every machine has cores and memory, so a row without them is a mistake or a footnote.
fn is_required(column: &Column) -> bool {
    matches!(column, Column::Resource(it) if [VCORE, MEMORY].contains(&it.resource.as_str()))
}

fn read_header(header: &StringRecord) -> Option<Vec<Option<Column>>> {
    let column = |heading: &str| match table::letters(heading).as_str() {
        "name" | "node" | "sn" => Some(Column::Name),
        "model" => Some(Column::Model),
        "gpu" | "gpus" => {
            Amount::named(DEFAULT_GPU, &BTreeSet::from([DEFAULT_GPU.into()])).map(Column::Resource)
        }
        _ => {
            let resource = if heading.contains('/') {
                heading.to_lowercase().into()
            } else {
                Name::from(DEFAULT_GPU)
            };
            Amount::named(heading, &BTreeSet::from([resource])).map(Column::Resource)
        }
    };
    let columns: Vec<_> = header.iter().map(column).collect();
    columns.iter().flatten().any(table::Column::is_numeric).then_some(columns)
}

pub fn parse(text: &str, warnings: &mut Vec<String>) -> Result<Vec<Node>> {
    let table = Table::find(text, read_header)
        .context("no header names a resource and another column, as in: name,vcore,gpu")?;
    let ignored = table.check_header()?;
    if !ignored.is_empty() {
        warnings.push(format!("these columns of the node list are ignored: {ignored:?}"));
    }
    let (mark, mut nodes, mut faults) = (table.decimal_mark(), Vec::new(), Faults::default());
    for (line, row) in table.rows() {
        if table.is_total(&row) {
            warnings
                .push(format!("line {line} of the node list is taken for a total, and left out"));
            continue;
        }
        let (mut id, mut model, mut amounts) = (format_smolstr!("line-{line}"), None, Vec::new());
        let read = table.read_row(&row, is_required, |column, cell| {
            match column {
                Column::Name => id = cell.into(),
                Column::Model => model = Some(cell.into()),
                Column::Resource(amount) => amounts.extend(amount.read(cell, &mark)?),
            }
            Ok(())
        });
        let capacity: Quantities = amounts.into_iter().filter(|(_, amount)| *amount > 0).collect();
        nodes.extend(faults.note(line, read)?.map(|()| Node { id, capacity, model }));
        ensure!(nodes.len() <= NODES_MAX, "there are more than {NODES_MAX} nodes");
    }
    faults.check()?;
    ensure!(!nodes.is_empty(), "there are no nodes");
    Ok(nodes)
}
