//! A timer on the time-stamp counter.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::cpu::Identity;
use crate::sys::instructions::{cpuid, fence, rdtsc};

/// The shortest stretch over which the rate is measured.
const CALIBRATION: Duration = Duration::from_millis(5);
const SPIN: Duration = Duration::from_millis(1);

/// A timer that works on every CPU from the Pentium on: it needs no RDTSCP.
///
/// ```
/// let timer = pmu_core::Tsc::new();
/// let start = timer.ticks();
/// let ticks = timer.ticks() - start;
/// match timer.duration(ticks) {
///     Some(time) => println!("{time:?}"),
///     None => println!("{ticks} ticks of a clock whose speed changes"),
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Tsc {
    is_constant: bool,
    may_halt: bool,
    origin: (Instant, u64),
}

/// The clock and the counter at one moment: the closest of a few pairs.
fn both_clocks() -> (Instant, u64) {
    let pairs = (0..4).map(|_| (rdtsc(), Instant::now(), rdtsc()));
    let (before, now, after) =
        pairs.min_by_key(|(before, _, after)| after.wrapping_sub(*before)).expect("there are pairs");
    (now, before.midpoint(after))
}

fn rate_since((then, ticks_then): (Instant, u64)) -> f64 {
    let (now, ticks) = both_clocks();
    ticks.wrapping_sub(ticks_then) as f64 / (now - then).as_secs_f64()
}

/// The median of three, in case the thread moves to a CPU whose counter is behind.
fn rate_while_spinning() -> f64 {
    let mut rates = [(); 3].map(|()| {
        let start = both_clocks();
        while start.0.elapsed() < SPIN {}
        rate_since(start)
    });
    rates.sort_by(f64::total_cmp);
    rates[1]
}

impl Tsc {
    /// A timer for this machine.
    pub fn new() -> Tsc {
        let identity = Identity::read(&cpuid);
        // A hypervisor hides the flag so that guests can migrate, and keeps their counters running.
        let may_halt = !identity.advertised.invariant_tsc && !identity.hypervisor;
        Tsc { is_constant: identity.has_constant_tsc(), may_halt, origin: both_clocks() }
    }

    /// Whether it may stop while the CPU sleeps deeply, as a Core Duo's or Core 2's does.
    pub(crate) fn may_halt(&self) -> bool {
        self.may_halt
    }

    /// Whether it ticks at one rate whatever the core's clock. On a Pentium M or a K8 it does not.
    pub fn is_constant(&self) -> bool {
        self.is_constant
    }

    /// The counter. The CPU may move the read past nearby instructions.
    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        rdtsc()
    }

    /// The counter, after every earlier instruction and before every later one.
    #[inline(always)]
    pub fn ticks_fenced(&self) -> u64 {
        fence();
        let ticks = rdtsc();
        fence();
        ticks
    }

    /// Ticks in a second, if that is constant. It is measured since [`Self::new`], for 5 ms at least.
    /// Where the counter may stop in sleep, it is measured once for the process, by spinning for 3 ms.
    pub fn rate(&self) -> Option<f64> {
        static SPUN: OnceLock<f64> = OnceLock::new();
        self.is_constant.then(|| {
            if self.may_halt {
                return *SPUN.get_or_init(rate_while_spinning);
            }
            std::thread::sleep(CALIBRATION.saturating_sub(self.origin.0.elapsed()));
            rate_since(self.origin)
        })
    }

    /// The time that `ticks` take, if the rate is constant.
    pub fn duration(&self, ticks: u64) -> Option<Duration> {
        Duration::try_from_secs_f64(ticks as f64 / self.rate()?).ok()
    }
}

impl Default for Tsc {
    fn default() -> Tsc {
        Tsc::new()
    }
}
