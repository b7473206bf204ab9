//! The calibration as a text report.

use crate::{Calibration, Cost, chart};

/// The table's width without the method column, which is left out on a narrow terminal.
const TABLE_COLUMNS: usize = 48;

/// `bytes` in the largest binary unit that fits.
pub(crate) fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(3);
    let amount = (bytes as f64 / f64::from(1 << (10 * power)) * 10.0).round() / 10.0;
    format!("{amount} {}", ["B", "KiB", "MiB", "GiB"][power as usize])
}

fn wrapped(text: &str, width: usize) -> Vec<String> {
    let options = textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}

fn percent(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.1}%"))
}

impl Calibration {
    /// The report with its chart, in lines of at most `width` columns (48 at the least).
    /// Without `unicode` it is plain ASCII.
    pub fn render(&self, width: usize, unicode: bool) -> String {
        let width = width.max(TABLE_COLUMNS);
        let mark = if self.simulated { " (simulated)" } else { "" };
        let mut lines = Vec::new();
        if self.simulated {
            lines.extend(wrapped("SIMULATED: these costs come from a model, not a processor.", width));
            lines.push(String::new());
        }
        let pages = size(self.sweep_page_bytes);
        lines.extend(wrapped(&format!("Load latency against size, {pages} pages, log scale{mark}"), width));
        lines.extend(chart::lines(self, width, unicode));
        lines.push(String::new());

        let heading = format!("Cost{mark}");
        let mut table = vec![(format!("{heading:<24}{:>8}{:>8}{:>8}", "ns", "cycles", "spread"), "method".to_owned())];
        for (name, cost, method) in self.entries() {
            let Cost { nanoseconds, cycles, spread_percent } = cost;
            let spread = percent(spread_percent);
            table.push((format!("{name:<24}{nanoseconds:>8.1}{cycles:>8.1}{spread:>8}"), method));
        }
        let fits = table.iter().all(|(figures, method)| figures.len() + 2 + method.len() <= width);
        for (figures, method) in table {
            lines.push(if fits { format!("{figures}  {method}") } else { figures });
        }
        lines.push(String::new());

        for sentence in self.conclusions(mark).iter().chain(&self.notes) {
            lines.extend(wrapped(sentence, width));
        }
        lines.join("\n") + "\n"
    }

    /// The name, cost and method of each line of the table.
    fn entries(&self) -> Vec<(String, Cost, String)> {
        let levels = self.levels.iter().map(|level| {
            let name = match level.capacity {
                Some(bytes) => format!("{} hit ({})", level.name, size(bytes)),
                None => "Main memory".into(),
            };
            (name, level.latency.cost, format!("chase through {}", size(level.latency.bytes)))
        });
        let misses = self.tlb_misses.iter().map(|miss| {
            let name = if self.is_check(miss) {
                "  cross-check".into()
            } else {
                format!("TLB miss, {} pages", size(miss.page_bytes))
            };
            (name, miss.cost, format!("{}, error {:.0}%", miss.method.name(), miss.error_percent))
        });
        let updates = self.updates.iter().map(|update| {
            let mut method = format!("table of {}", size(update.table_bytes));
            if update.cost.nanoseconds > 0.0 {
                method += &format!(", {:.3} GUPS", update.cost.nanoseconds.recip());
            }
            (format!("Update, {} pages", size(update.page_bytes)), update.cost, method)
        });
        levels.chain(misses).chain(updates).collect()
    }

    fn conclusions(&self, mark: &str) -> Vec<String> {
        let spread = self.clock_spread_percent.map(|spread| format!(", spread {spread:.1}%"));
        let mut sentences = vec![format!(
            "The core clock is {:.2} GHz ({}{}).",
            self.clock_hz / 1e9,
            self.clock_method(),
            spread.unwrap_or_default()
        )];
        sentences.extend(self.tlb_miss(crate::bench::BASE_PAGE_BYTES).map(|miss| {
            format!("A TLB miss costs {:.0} cycles, give or take {:.0}%{mark}.", miss.cost.cycles, miss.error_percent)
        }));
        sentences
    }
}
