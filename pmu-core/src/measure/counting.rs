//! Counters that are running, with the description that turns their readings into runs.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::pacer::Pacer;
use super::target::Resolved;
use super::workload::{Ending, Workload};
use super::{Measurement, Progress, Signals};
use crate::backend::{Counters, Notice};
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::run::{Description, EventId, Interval, Run, Scope};
use crate::sheet::Sheet;
use crate::snapshot::Snapshot;

/// Counters that are running. Dropping them puts back what they changed.
///
/// Either hand them to [`Self::follow`], or, in an event loop of your own, call [`Self::advance`]
/// whenever [`Self::due_in`] has passed. Counters that are left alone do not multiplex, and can wrap
/// unseen.
#[non_exhaustive]
pub struct Counting {
    counters: Box<dyn Counters>,
    /// The identity of each event, by its position in the backend's list.
    ids: Vec<EventId>,
    description: Arc<Description>,
    task_scope: Scope,
    pacer: Pacer,
    intervals_left: u64,
    notices: Vec<Notice>,
    machine: Arc<dyn Machine>,
    signals: Option<Arc<dyn Signals>>,
    target: Resolved,
}

impl Counting {
    /// Takes over `counters`, whose first interval has just begun.
    pub(super) fn new(
        measurement: &Measurement,
        target: &Resolved,
        (counters, ids): (Box<dyn Counters>, Vec<EventId>),
        mut description: Description,
        notices: Vec<Notice>,
    ) -> Counting {
        let pacer = Pacer::new(measurement.interval);
        for (id, name) in ids.iter().zip(counters.events()) {
            description.events[id.0].name.clone_from(name);
        }
        Counting {
            counters,
            ids,
            description: Arc::new(description),
            task_scope: measurement.task_scope(target),
            pacer,
            intervals_left: measurement.most_intervals.unwrap_or(u64::MAX),
            notices,
            machine: measurement.machine.clone(),
            signals: measurement.signals.clone(),
            target: target.clone(),
        }
    }

    pub(super) fn description(&self) -> &Arc<Description> {
        &self.description
    }

    /// The events, metrics and topology, for [`Run::to_snapshot`].
    pub fn sheet(&self) -> Sheet {
        self.description.sheet()
    }

    /// Changes the interval, the one under way too.
    pub fn set_interval(&mut self, interval: Duration) {
        self.pacer.set_interval(interval);
    }

    /// Ends the interval under way after `first`, so that there are counts to show early.
    pub fn shorten_first_interval(&mut self, first: Duration) {
        self.pacer.shorten(first);
    }

    /// How long until [`Self::advance`] has something to do.
    pub fn due_in(&self) -> Duration {
        self.pacer.due_in(&*self.counters)
    }

    /// Does what is due. Returns the counts of an interval at its end.
    pub fn advance(&mut self) -> Result<Option<Run>> {
        Ok(self.pacer.advance(&mut *self.counters)?.map(|snapshot| self.run_of(&snapshot)))
    }

    /// What the user should be told, each thing once.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut self.notices);
        notices.append(&mut self.counters.take_notices());
        notices
    }

    /// Stops counting. Unlike dropping, it reports what could not be put back.
    pub fn finish(&mut self) -> Result<()> {
        self.counters.finish()
    }

    /// The one place where a backend's positions and CPUs become identities and scopes.
    fn run_of(&self, snapshot: &Snapshot) -> Run {
        let Description { topology, events, .. } = &*self.description;
        let interval = Interval::of_snapshot(snapshot, |reading| {
            let id = self.ids[reading.event];
            let scope = reading.cpu.map(|cpu| topology.scope_of(cpu, events[id.0].level));
            (scope.unwrap_or_else(|| self.task_scope.clone()), id)
        });
        Run::of_interval(self.description.clone(), interval)
    }

    fn tell<E>(
        &mut self,
        progress: &mut impl FnMut(Progress<'_>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let notices = self.take_notices();
        if notices.is_empty() { Ok(()) } else { progress(Progress::Notices(&notices)) }
    }

    /// Starts the command, if there is one, and hands `progress` each interval until the target ends, a
    /// signal comes or the last interval is over. Then it stops counting, and waits for the command.
    pub fn follow<E: From<Error>>(
        mut self,
        mut progress: impl FnMut(Progress<'_>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.follow_to_ending(&mut progress).map(drop)
    }

    pub(super) fn follow_to_ending<E: From<Error>>(
        &mut self,
        progress: &mut impl FnMut(Progress<'_>) -> std::result::Result<(), E>,
    ) -> std::result::Result<Ending, E> {
        self.tell(progress)?;
        let mut workload = Workload::start(&self.machine, self.signals.as_ref(), &self.target, &[])?;
        let followed = workload.follow(self.due_in(), || {
            let interval = self.advance()?;
            self.tell(progress)?;
            if let Some(interval) = interval {
                progress(Progress::Interval(&interval))?;
                self.intervals_left = self.intervals_left.saturating_sub(1);
            }
            Ok(if self.intervals_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(self.due_in()) })
        });
        let remainder = followed.and_then(|has_ended: bool| -> std::result::Result<_, E> {
            Ok(if has_ended { Some(self.counters.sample()?) } else { None })
        });
        // Also after a failure, and before `progress` or the command can keep the registers waiting.
        let finished = self.finish();
        let told = self.tell(progress);
        finished?;
        told?;
        if let Some(snapshot) = remainder? {
            progress(Progress::Remainder(&self.run_of(&snapshot)))?;
        }
        workload.await_command()?;
        Ok(workload.ending)
    }
}
