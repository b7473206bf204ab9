//! Columns with nothing to show, which a table for people names in one line instead.

use super::{Row, Sheet};
use crate::metric::Binding;
use crate::run::evaluate::Schema;
use crate::snapshot::State;

/// The columns that are unsupported in every row.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Folded {
    /// Their positions among a row's cells.
    pub columns: Vec<usize>,
    /// Their names, with the remedy where there is one. It is empty if there are none.
    pub line: String,
}

impl Folded {
    /// What to fold of the `shown` columns. Nothing is, if no column would be left.
    pub(crate) fn of<'a>(
        schema: &impl Schema,
        shown: impl Iterator<Item = (usize, &'a str)>,
        is_unsupported: impl Fn(usize) -> bool,
    ) -> Folded {
        let (folded, kept): (Vec<_>, Vec<_>) = shown.partition(|&(column, _)| is_unsupported(column));
        if kept.is_empty() {
            return Folded::default();
        }
        let lacks_only_calibration = |binding: &Binding| {
            binding.needs_calibration() && schema.tlb_miss_cycles().is_none() && !binding.events().any(&is_unsupported)
        };
        let awaits_calibration = |&&(column, _): &&(usize, &str)| {
            let metric = column.checked_sub(schema.event_count()).and_then(|at| schema.metrics().get(at));
            metric.into_iter().flat_map(|metric| &metric.bindings).flatten().any(lacks_only_calibration)
        };
        let (waiting, lacking): (Vec<_>, Vec<_>) = folded.iter().partition(awaits_calibration);
        let mut sentences = Vec::new();
        for (start, columns) in
            [("Unsupported until `pmuctl calibrate` has run", waiting), ("Unsupported here", lacking)]
        {
            if !columns.is_empty() {
                let names: Vec<&str> = columns.iter().map(|(_, name)| *name).collect();
                sentences.push(format!("{start}: {}.", names.join(", ")));
            }
        }
        Folded { columns: folded.iter().map(|(column, _)| *column).collect(), line: sentences.join(" ") }
    }
}

impl Sheet {
    /// What to fold of `rows`. Nothing is, if no column would be left.
    pub fn folded(&self, rows: &[Row]) -> Folded {
        let is_shown = |(column, _): &(usize, &str)| self.events.get(*column).is_none_or(|event| event.shown);
        Folded::of(self, self.names().enumerate().filter(is_shown), |column| {
            let mut cells = rows.iter().filter_map(|row| *row.cells.get(column)?).peekable();
            cells.peek().is_some() && cells.all(|cell| cell.state == State::Unsupported)
        })
    }
}
