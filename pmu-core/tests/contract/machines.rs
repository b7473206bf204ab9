//! What a `Machine` gives of its kernel: the defaults, and the simulator's own.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pmu_core::backend::Counters;
use pmu_core::backend::perf::{PerfCounters, Target};
use pmu_core::cpu::{Cpu, CpuSet, Processor};
use pmu_core::event::Event;
use pmu_core::machine::{Chase, Kernel, Level, Machine, MsrDevice, RdpmcGrant, RdpmcRefusal, Setting};
use pmu_core::snapshot::State;
use pmu_core::{Catalog, Denial, Error, Linux};
use pmu_sim::Simulator;

use super::fixture::Fixture;

/// A machine with only the required methods.
struct Wrapper(Arc<dyn Machine>);

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> $result {
            self.0.$name($($argument),*)
        })*
    };
}

impl Machine for Wrapper {
    forward! {
        is_simulated() -> bool;
        online_cpus() -> io::Result<CpuSet>;
        allowed_cpus() -> io::Result<CpuSet>;
        domain(cpu: Cpu, level: Level) -> u32;
        pin(cpu: Cpu) -> io::Result<()>;
        current_cpu() -> Option<Cpu>;
        switches() -> Option<u64>;
        cpuid(leaf: u32, subleaf: u32) -> [u32; 4];
        open_msr(cpu: Cpu) -> io::Result<Box<dyn MsrDevice>>;
        descriptor_limit() -> u64;
        grant_rdpmc(cpu: Cpu) -> Result<RdpmcGrant, RdpmcRefusal>;
        rdpmc(index: u32) -> Option<u64>;
        rdtsc() -> u64;
        run_loop(iterations: u32) -> ();
        run_chase(chase: Chase, loads: u32) -> io::Result<()>;
        setting(setting: Setting) -> Option<String>;
        set_watchdog(running: bool) -> io::Result<()>;
        now() -> Duration;
        boot_id() -> String;
        state_directory() -> PathBuf;
    }
}

#[test]
fn a_wrapper_of_linux_has_the_running_kernel() {
    let (machine, pid) = (Wrapper(Arc::new(Linux::new())), std::process::id() as i32);
    assert!(machine.processes().contains(&pid) && !machine.has_ended(pid));
    let kernel = machine.kernel().unwrap();
    assert!(kernel.threads(pid).unwrap().contains(&pid));
    let on_host = std::fs::read_to_string("/sys/bus/event_source/devices/software/type").ok();
    assert_eq!(kernel.pmu_file("software", "type").as_deref(), on_host.as_deref().map(str::trim));
}

#[test]
fn a_wrapper_of_the_simulator_never_reaches_the_host() {
    let machine = Wrapper(Fixture::new("skylake").machine);
    assert!(machine.processes().is_empty() && machine.max_sample_rate().is_none());
    let processor = Processor::detect(&machine, &Catalog::built_in()).unwrap();
    assert!(Event::resolve(&processor, "software/config=0/").is_err());
    let events = [Event::resolve(&processor, "task-clock").unwrap()];
    let opened = PerfCounters::open(&machine, &processor, &events, &[], &Target::Commands);
    assert!(matches!(opened, Err(Error::Denied(Denial::PerfBlocked))));
}

#[test]
fn the_simulators_sysfs_follows_hotplug() {
    let hybrid = Fixture::new("alderlake").sim;
    let cpus = || ["cpu_core", "cpu_atom"].map(|pmu| hybrid.pmu_file(pmu, "cpus").unwrap());
    assert_eq!(cpus(), ["0-1", "2-3"]);
    hybrid.set_online(Cpu(2), false);
    assert_eq!(cpus(), ["0-1", "3"]);

    let zen = Fixture::new("zen2").sim;
    zen.set_online(Cpu(4), false);
    assert_eq!(["amd_l3", "amd_df"].map(|pmu| zen.pmu_file(pmu, "cpumask").unwrap()), ["0,5", "0"]);
}

#[test]
fn perf_counts_on_a_machine_that_runs_in_real_time() {
    let folder = tempfile::tempdir().unwrap();
    let sim = Simulator::open_in("skylake", folder.path()).unwrap();
    let processor = Processor::detect(&sim, &Catalog::built_in()).unwrap();
    let events = [Event::resolve(&processor, "branches").unwrap()];
    let branches = || sim.truth(Cpu(0)).branches;
    let before_open = branches();
    let mut counters = PerfCounters::open(&sim, &processor, &events, &[], &Target::Commands).unwrap();
    let after_open = branches();
    std::thread::sleep(Duration::from_millis(20));
    let before_read = branches();
    let tally = counters.sample().unwrap().readings[0].tally;
    assert_eq!(tally.state(), State::Ok);
    assert!((before_read - after_open..=branches() - before_open).contains(&tally.count));
}
