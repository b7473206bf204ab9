//! Makes a frame of a view. Each part is a list of lines, which are clipped to the screen.

mod charts;
mod frame;
mod heat;
mod pages;
mod table;
mod widgets;

use std::collections::BTreeSet;

use pmu_core::sheet::{Grouping, Subject};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::data::{Entry, ScreenData};
use super::view::{Order, Page, View};
use super::{Look, Pace};
use table::Table;

type Lines = Vec<Line<'static>>;

const HEADER_HEIGHT: usize = 2;

/// What one frame is drawn from: the view, its rows, and the terminal's width and capabilities.
struct Scene<'a> {
    view: &'a View,
    data: &'a ScreenData,
    entries: Vec<Entry>,
    /// The totals of the sockets or core types that the rows fall into. Empty unless the rows are
    /// CPUs or cores in topology order.
    sections: Vec<Entry>,
    all: Option<Entry>,
    look: Look,
    width: usize,
}

impl<'a> Scene<'a> {
    fn new(view: &'a View, look: Look, width: usize) -> Scene<'a> {
        let data = view.data();
        let has_sections = view.order == Order::Topology && matches!(view.grouping(), Grouping::Cpu | Grouping::Core);
        let by = data
            .groupings
            .iter()
            .find(|grouping| has_sections && matches!(grouping, Grouping::Socket | Grouping::CoreType));
        let sections = by.map(|&by| data.entries(by, view.as_totals)).unwrap_or_default();
        Scene {
            view,
            data,
            entries: view.entries(),
            sections,
            all: data.entries(Grouping::All, view.as_totals).pop(),
            look,
            width,
        }
    }

    fn section_of(&self, entry: &Entry) -> Option<Subject> {
        let seat = self.data.topology(entry.subject)?;
        Some(if let Subject::Socket(_) = self.sections.first()?.subject {
            Subject::Socket(seat.socket)
        } else {
            Subject::CoreType(seat.core_type)
        })
    }

    /// The position of the row under the cursor.
    fn cursor(&self) -> Option<usize> {
        self.entries.iter().position(|entry| Some(entry.subject) == self.view.cursor)
    }

    fn label(&self, subject: Subject) -> String {
        crate::text::fitted(&self.data.sheet.label(subject), 12).trim_end().to_owned()
    }

    /// The value of a full bar in `column`: the highest of any row, now or in the last 60 intervals.
    fn peak(&self, column: usize) -> f64 {
        let subjects = self.entries.iter().map(|entry| entry.subject);
        let lately = if self.view.as_totals { 0.0 } else { self.data.peak(subjects, column, 60) };
        self.entries.iter().filter_map(|entry| entry.value(column)).fold(lately, f64::max)
    }

    fn counts(&self, height: usize) -> Lines {
        if self.all.is_none() || self.data.columns.is_empty() {
            let is_over = matches!(self.view.pace, Pace::Replay { is_over: true, .. });
            return vec![
                Line::default(),
                Line::from(if is_over {
                    " The recording has no counts."
                } else {
                    " Waiting for the first interval…"
                }),
            ];
        }
        let folded = Some(&self.data.folded).filter(|line| !line.is_empty());
        let height = height.saturating_sub(folded.iter().len());
        let is_heat_map = Table::fits(self, height) == self.view.is_layout_swapped;
        let mut lines = if is_heat_map { heat::lines(self, height) } else { Table::new(self, height).lines(height) };
        let charts = charts::lines(self, height.saturating_sub(lines.len()));
        lines.extend(folded.map(|line| Line::styled(crate::text::fitted(line, self.width), widgets::FAINT)));
        lines.extend(charts);
        lines
    }
}

/// The frame for a screen of this size.
pub fn draw(view: &View, look: Look, width: u16, height: u16) -> Buffer {
    let scene = Scene::new(view, look, width.into());
    let room = usize::from(height).saturating_sub(HEADER_HEIGHT + 1);
    let points = scene.entries.iter().chain(&scene.all).flat_map(|entry| &entry.points).flatten();
    let states: BTreeSet<_> = points.map(|point| point.state).collect();
    let footer = frame::footer(view, scene.width);

    let mut lines = vec![frame::identity(&scene), frame::status(&scene, &states)];
    lines.extend(match &view.page {
        Page::Counts => scene.counts(room),
        Page::Help(scroll) => pages::help(view, *scroll, scene.width, room),
        Page::Picker(picker) => pages::picker(picker, scene.width, room),
    });
    lines.resize(usize::from(height).saturating_sub(footer.len()).max(1), Line::default());
    lines.extend(footer);

    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    if width > 0 {
        for (y, line) in (0..height).zip(&lines) {
            buffer.set_line(0, y, line, width);
        }
    }
    look.reduce(&mut buffer);
    buffer
}
