//! Released items that a newer one replaces. Each only calls its replacement.

use crate::sheet::{Grouping, Row, Sheet};
use crate::snapshot::Snapshot;

impl Sheet {
    /// Puts the rows of `snapshot` in place of those in `rows`.
    #[deprecated(note = "use `Sheet::rows`, or `Run::report`")]
    pub fn replace_rows(&self, rows: &mut Vec<Row>, snapshot: &Snapshot, grouping: Grouping) {
        *rows = self.rows(snapshot, grouping);
    }
}
