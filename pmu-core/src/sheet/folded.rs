//! Columns with nothing to show, which a table for people names in one line instead.

use super::{Row, Sheet};
use crate::metric::{Input, Metric};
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

fn is_empty(rows: &[Row], column: usize) -> bool {
    let mut cells = rows.iter().filter_map(|row| *row.cells.get(column)?).peekable();
    cells.peek().is_some() && cells.all(|cell| cell.state == State::Unsupported)
}

impl Sheet {
    /// Whether a calibration is all that the column lacks.
    fn awaits_calibration(&self, column: usize, rows: &[Row]) -> bool {
        let metric = column.checked_sub(self.events.len()).and_then(|at| self.metrics.get(at));
        let mut bindings = metric.into_iter().flat_map(|metric| &metric.bindings).flatten();
        self.tlb_miss_cycles.is_none()
            && bindings.any(|binding| {
                binding.inputs.contains(&Input::TlbMissCycles) && !binding.events().any(|event| is_empty(rows, event))
            })
    }

    /// The metrics that some of `rows` support.
    pub fn supported_metrics(&self, rows: &[Row]) -> Vec<Metric> {
        let columns = (self.events.len()..).zip(&self.metrics);
        columns.filter(|(column, _)| !is_empty(rows, *column)).map(|(_, metric)| metric.clone()).collect()
    }

    /// What to fold of `rows`. Nothing is, if no column would be left.
    pub fn folded(&self, rows: &[Row]) -> Folded {
        let names: Vec<&str> = self.names().collect();
        let shown = (0..names.len()).filter(|&column| self.events.get(column).is_none_or(|event| event.shown));
        let (columns, kept): (Vec<usize>, Vec<usize>) = shown.partition(|&column| is_empty(rows, column));
        if kept.is_empty() {
            return Folded::default();
        }
        let (waiting, lacking): (Vec<usize>, _) =
            columns.iter().partition(|&&column| self.awaits_calibration(column, rows));
        let parts = [("Unsupported until `pmuctl calibrate` has run", waiting), ("Unsupported here", lacking)];
        let sentence = |(start, columns): &(&str, Vec<usize>)| {
            format!("{start}: {}.", columns.iter().map(|&column| names[column]).collect::<Vec<_>>().join(", "))
        };
        let sentences: Vec<String> = parts.iter().filter(|(_, columns)| !columns.is_empty()).map(sentence).collect();
        Folded { columns, line: sentences.join(" ") }
    }
}
