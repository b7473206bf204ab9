//! The table: a row for each CPU, and in each cell a number, a bar and a history line.

use std::ops::Range;

use pmu_core::sheet::{Grouping, Subject};
use ratatui::text::{Line, Span};

use super::widgets::{
    ACCENT, BOLD, CHOSEN, FAINT, PAST, PAST_OF_TOTAL, PLAIN, Spans, bar, gap, history_line, number, padded, scrolled,
    width_of,
};
use super::{Lines, Scene};
use crate::screen::data::Entry;
use crate::screen::view::Order;
use crate::text::fitted;

/// The names' two lines, and the row of all CPUs.
pub const HEAD_HEIGHT: usize = 3;
/// A column's least width: a number, its mark, a short bar and a space.
const NARROWEST: usize = 10;
const SHORTEST_HISTORY: usize = 8;
const WIDEST: usize = 48;
const LONGEST_NAME: usize = 24;

/// Where the history lines go.
#[derive(Clone, Copy, PartialEq)]
enum Histories {
    Beside,
    Below,
    /// Beside the bars of the chosen column only.
    Chosen,
}

pub struct Table<'a> {
    scene: &'a Scene<'a>,
    has_sections: bool,
    histories: Histories,
    label_width: usize,
    widths: Vec<usize>,
    shown: Range<usize>,
    peaks: Vec<f64>,
}

/// `name` and `unit` on two lines, broken at a separator only if `name` is wider than `width`.
fn two_lines(name: &str, unit: &str, width: usize) -> [String; 2] {
    let breaks = name.match_indices(['-', '.', '_', ':']).map(|(at, _)| at + 1);
    let evenest = breaks.min_by_key(|&at| at.max(name.len() - at + unit.len()));
    let (first, second) = match evenest {
        Some(at) if name.chars().count() > width => name.split_at(at),
        _ => (name, ""),
    };
    let space = if second.is_empty() || unit.starts_with('/') { "" } else { " " };
    [first.to_owned(), format!("{second}{space}{unit}").trim_end().to_owned()]
}

impl<'a> Table<'a> {
    pub fn fits(scene: &Scene<'_>, height: usize) -> bool {
        HEAD_HEIGHT + scene.entries.len() <= height
    }

    pub fn new(scene: &'a Scene<'a>, height: usize) -> Table<'a> {
        let (columns, chosen) = (&scene.data.columns, scene.view.column);
        let has_sections =
            Table::fits(scene, height.saturating_sub(scene.sections.len())) && !scene.sections.is_empty();
        let sections = &scene.sections[..if has_sections { scene.sections.len() } else { 0 }];
        let labels = scene
            .entries
            .iter()
            .map(|entry| scene.label(entry.subject).len() + 1)
            .chain(sections.iter().map(|entry| scene.label(entry.subject).len()));
        let label_width = labels.fold(3, usize::max) + 2;
        let room = scene.width.saturating_sub(label_width);

        let least = |at: usize| {
            let name = two_lines(&columns[at].name, columns[at].unit(true), NARROWEST - 1)
                .map(|line| line.chars().count().min(LONGEST_NAME));
            let states =
                scene.entries.iter().filter_map(|entry| entry.point(at)).filter(|point| !point.state.has_value());
            states.map(|point| point.state.name().len()).chain(name).fold(NARROWEST - 1, usize::max) + 1
        };
        let mut widths: Vec<usize> = (0..columns.len()).map(least).collect();
        let with_history = |width: usize| width.max(NARROWEST + SHORTEST_HISTORY + 1);
        let histories = if widths.iter().map(|&width| with_history(width)).sum::<usize>() <= room {
            Histories::Beside
        } else if HEAD_HEIGHT + 1 + 2 * scene.entries.len() + sections.len() <= height {
            Histories::Below
        } else {
            Histories::Chosen
        };
        let has_history = |at| histories == Histories::Beside || histories == Histories::Chosen && at == chosen;
        widths
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| has_history(*at))
            .for_each(|(_, width)| *width = with_history(*width));

        let fit = |range: Range<usize>| widths[range].iter().sum::<usize>() <= room;
        let first = (0..chosen).find(|&first| fit(first..chosen + 1)).unwrap_or(chosen);
        let shown = first..(chosen + 2..=widths.len()).take_while(|&end| fit(first..end)).last().unwrap_or(chosen + 1);
        // The spare width goes to the narrowest column, a cell at a time.
        for _ in widths[shown.clone()].iter().sum()..room {
            if let Some(width) = widths[shown.clone()].iter_mut().min().filter(|width| **width < WIDEST) {
                *width += 1;
            }
        }
        let peaks = (0..columns.len()).map(|at| if shown.contains(&at) { scene.peak(at) } else { 0.0 }).collect();
        Table { scene, has_sections, histories, label_width, widths, shown, peaks }
    }

    fn line(&self, label: Spans, cell: impl Fn(usize, usize) -> Spans) -> Line<'static> {
        let cells = self.shown.clone().flat_map(|at| padded(cell(at, self.widths[at] - 1), self.widths[at]));
        padded(label, self.label_width).into_iter().chain(cells).collect()
    }

    /// The names, and the row of all CPUs.
    pub fn head(&self) -> Lines {
        let Scene { view, data, .. } = self.scene;
        let name = |line: usize| {
            move |at: usize, width: usize| {
                let column = &data.columns[at];
                let text = fitted(&two_lines(&column.name, column.unit(!view.as_totals), width)[line], width);
                let is_unit = line == 1 && text.trim_end() == column.unit(!view.as_totals);
                vec![Span::styled(
                    text,
                    if is_unit {
                        FAINT
                    } else if at == view.column {
                        CHOSEN
                    } else {
                        BOLD
                    },
                )]
            }
        };
        let hidden = |count: usize, arrow: &str| if count > 0 { format!("{arrow}{count}") } else { String::new() };
        let (before, after) = (hidden(self.shown.start, " ←"), hidden(self.widths.len() - self.shown.end, " →"));
        let corner = if view.grouping() == Grouping::Cpu { " CPU" } else { "" };
        let first = if before.is_empty() { Span::styled(corner, BOLD) } else { Span::styled(before, ACCENT) };
        let mut lines = vec![self.line(vec![first], name(0)), self.line(vec![Span::styled(after, ACCENT)], name(1))];
        lines.extend(self.scene.all.iter().map(|all| self.total(all)));
        lines
    }

    /// A total has no bar, and its history has a scale of its own.
    fn total(&self, entry: &Entry) -> Line<'static> {
        self.line(vec![Span::styled(format!(" {}", self.scene.label(entry.subject)), BOLD)], |at, width| {
            let mut spans = entry.point(at).map(|point| number(point, BOLD)).unwrap_or_default();
            if entry.point(at).is_some_and(|point| point.state.has_value()) {
                let (room, data) = (width.saturating_sub(width_of(&spans)), self.scene.data);
                spans.extend(history_line(
                    data.history(entry.subject, at),
                    data.peak([entry.subject], at, room),
                    room,
                    PAST_OF_TOTAL,
                ));
            }
            spans
        })
    }

    fn history(&self, subject: Subject, at: usize, width: usize, peak: f64) -> Spans {
        history_line(self.scene.data.history(subject, at), peak, width, PAST)
    }

    /// A bracket that joins SMT siblings.
    fn bracket(&self, position: usize) -> char {
        let Scene { view, data, entries, .. } = self.scene;
        let core = |at: usize| Some(data.topology(entries.get(at)?.subject)?.core);
        let is_sibling = |at| {
            view.order == Order::Topology
                && view.grouping() == Grouping::Cpu
                && core(at).is_some()
                && core(at) == core(position)
        };
        match (is_sibling(position.wrapping_sub(1)), is_sibling(position + 1)) {
            (false, true) => '┌',
            (true, true) => '│',
            (true, false) => '└',
            (false, false) => ' ',
        }
    }

    fn row(&self, position: usize, rate_peaks: &[f64]) -> Lines {
        let (entry, view) = (&self.scene.entries[position], self.scene.view);
        let style = if view.cursor == Some(entry.subject) { CHOSEN } else { PLAIN };
        let name = format!("{:>1$}", self.scene.label(entry.subject), self.label_width - 3);
        let label = vec![gap(1), Span::styled(self.bracket(position).to_string(), FAINT), Span::styled(name, style)];
        let mut lines = vec![self.line(label, |at, width| {
            let Some(point) = entry.point(at) else { return Vec::new() };
            let mut spans = number(point, PLAIN);
            let Some(value) = point.value else { return spans };
            let room = width.saturating_sub(width_of(&spans));
            if self.histories == Histories::Beside || self.histories == Histories::Chosen && at == view.column {
                let bar_width = room / 3;
                spans.extend([bar(value, self.peaks[at], bar_width), gap(1)]);
                spans.extend(self.history(entry.subject, at, room.saturating_sub(bar_width + 1), rate_peaks[at]));
            } else {
                spans.push(bar(value, self.peaks[at], room));
            }
            spans
        })];
        if self.histories == Histories::Below {
            let joint = if matches!(self.bracket(position), '┌' | '│') { " │" } else { "" };
            lines.push(self.line(vec![Span::styled(joint, FAINT)], |at, width| {
                self.history(entry.subject, at, width, rate_peaks[at])
            }));
        }
        lines
    }

    /// The whole table. Rows beyond `height` scroll with the cursor.
    pub fn lines(&self, height: usize) -> Lines {
        let (scene, mut lines) = (self.scene, self.head());
        let subjects = || scene.entries.iter().map(|entry| entry.subject);
        let rate_peak = |at| if scene.view.as_totals { scene.data.peak(subjects(), at, 60) } else { self.peaks[at] };
        let rate_peaks: Vec<f64> = (0..self.shown.end).map(rate_peak).collect();
        let (count, is_whole) = (scene.entries.len(), Table::fits(scene, height));
        let room = if is_whole { count } else { height.saturating_sub(HEAD_HEIGHT + 1) };
        let first = scrolled(scene.cursor().unwrap_or(0), count, room);
        let mut section = None;
        for position in first..count.min(first + room) {
            let own = scene.section_of(&scene.entries[position]);
            if self.has_sections && std::mem::replace(&mut section, own) != own {
                lines.extend(
                    scene.sections.iter().find(|entry| Some(entry.subject) == own).map(|entry| self.total(entry)),
                );
            }
            lines.extend(self.row(position, &rate_peaks));
        }
        if !is_whole {
            lines.push(Line::styled(format!(" rows {}-{} of {count}; ↑↓ scroll", first + 1, first + room), FAINT));
        }
        lines
    }
}
