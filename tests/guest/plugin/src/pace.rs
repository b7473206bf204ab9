//! Keeps modelled cycles within what a real CPU could run in the guest's time.
//!
//! A miss costs hundreds of modelled cycles and almost no time to emulate.

use std::time::{Duration, Instant};

use pmu_sim::Activity;

const CYCLES_PER_NANOSECOND: u64 = 3;
/// How much idle time a CPU may make up for, so that it need not wait after each short burst.
const CREDIT: Duration = Duration::from_micros(100);

pub enum Pace {
    /// Guest time is the host's, so the CPU waits until its cycles are `due`.
    HostClock { due: Instant },
    /// Guest time is 2^`shift` ns an instruction and no wait can stretch it, so cycles are cut.
    Icount { shift: u32 },
}

impl Pace {
    pub fn new(icount_shift: Option<u32>) -> Self {
        icount_shift.map_or(Self::HostClock { due: Instant::now() }, |shift| Self::Icount { shift })
    }

    pub fn hold(&mut self, activity: &mut Activity) {
        match self {
            Self::HostClock { due } => {
                let needed = Duration::from_nanos(activity.cycles / CYCLES_PER_NANOSECOND);
                *due = (*due + needed).max(Instant::now() - CREDIT);
                while Instant::now() < *due {
                    std::hint::spin_loop();
                }
            }
            Self::Icount { shift } => {
                *activity = cut(*activity, (activity.instructions << *shift) * CYCLES_PER_NANOSECOND, activity.cycles);
            }
        }
    }
}

/// Leaves `possible` of every `modelled` cycles, if that is fewer.
pub fn cut(mut activity: Activity, possible: u64, modelled: u64) -> Activity {
    if modelled > possible {
        for cycles in [&mut activity.cycles, &mut activity.walk_cycles, &mut activity.store_walk_cycles] {
            *cycles = *cycles * possible / modelled;
        }
    }
    activity
}
