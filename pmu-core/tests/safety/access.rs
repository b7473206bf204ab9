//! Hosts that forbid something, and hosts with no working PMU.

use std::collections::HashSet;

use pmu_core::backend::{Counters, Notice};
use pmu_core::cpu::Cpu;
use pmu_core::event::entries;
use pmu_core::snapshot::{Method, State};
use pmu_core::{Denial, Error, ErrorKind};

use crate::support::test_machine::{TICK, TestMachine, states};

#[test]
fn five_denials_have_five_diagnoses_each_with_its_fix() {
    let mut messages = HashSet::new();
    for (option, denial, fix) in [
        ("no-driver", Denial::NoDriver(Cpu(0)), "modprobe msr"),
        ("no-permission", Denial::FileMode(Cpu(0)), "sudo"),
        ("no-capability", Denial::NoCapability(Cpu(0)), "cap_sys_rawio"),
        ("lockdown", Denial::Lockdown, "the perf backend"),
        ("writes-off", Denial::WritesOff, "allow_writes"),
    ] {
        let host = TestMachine::new(&format!("xeon-e5440,{option}"));
        let error = host.refusal("branches");
        assert!(matches!(error, Error::Denied(found) if found == denial), "{option}: {error}");
        assert_eq!(error.kind(), ErrorKind::NoAccess);
        let message = error.with_hint();
        assert!(message.contains(fix) && message.contains("sudo") == (fix == "sudo"), "{message}");
        assert!(messages.insert(message) && host.journals().is_empty());
    }
}

#[test]
fn a_thousand_intervals_write_no_register() {
    let host = TestMachine::new("skylake,cpus=2,watchdog");
    host.program("branches");
    let mut sessions = [host.watch(), host.start("cycles,instructions")];
    let writes = host.sim.writes().len();
    for _ in 0..1_000 {
        host.sim.advance(10 * TICK);
        for session in &mut sessions {
            assert!(session.sample().unwrap().readings.iter().all(|reading| reading.tally.state() == State::Ok));
        }
    }
    assert_eq!(host.sim.writes().len(), writes);
}

#[test]
fn events_are_listed_without_a_driver_or_a_privilege() {
    let listed = |spec| entries(&TestMachine::new(spec).processor.pmus()[0]).count();
    assert!(listed("xeon-e5440") > 100);
    assert_eq!(listed("xeon-e5440,no-driver,no-permission"), listed("xeon-e5440"));
}

#[test]
fn each_rdpmc_setting_counts_and_reports_its_method() {
    for (setting, method) in [(0, Method::Device), (1, Method::Rdpmc), (2, Method::Rdpmc)] {
        for machine in ["xeon-e5440", "alderlake"] {
            let host = TestMachine::new(&format!("{machine},rdpmc={setting}"));
            let mut session = host.start("branches,instructions");
            assert!(host.assert_counts(&mut session).readings.iter().all(|reading| reading.method == method));
            assert_eq!(host.sim.rdpmc_count() > 0, method == Method::Rdpmc);
            assert_eq!(session.take_notices().len(), usize::from(method == Method::Device));
        }
    }
}

#[test]
fn losing_rdpmc_mid_run_loses_no_count() {
    let host = TestMachine::new("xeon-e5440");
    let mut session = host.start("branches");
    host.sim.set_rdpmc(0);
    assert!(host.assert_counts(&mut session).readings.iter().all(|reading| reading.method == Method::Device));
    assert!(matches!(session.take_notices()[..], [Notice::ReadsThroughDevice { .. }]));
}

#[test]
fn a_virtual_machine_without_a_pmu_gets_no_advice_about_permissions() {
    for machine in ["skylake", "opteron-k8", "zen4"] {
        for defect in ["faults", "reads-zero"] {
            let host = TestMachine::new(&format!("{machine},hypervisor,pmu={defect}"));
            let error = host.refusal("branches");
            assert_eq!(error.kind(), ErrorKind::NoPmu, "{machine} {defect}: {error}");
            assert!(["sudo", "root", "permission"].iter().all(|word| !error.with_hint().contains(word)));
            assert!(host.journals().is_empty());
        }
    }
}

#[test]
fn a_pmu_that_never_counts_gives_no_zeros() {
    let host = TestMachine::new("skylake,hypervisor,pmu=never-counts");
    let mut session = host.start("branches,instructions");
    assert!(session.take_notices().contains(&Notice::NotCounting));
    assert_eq!(states(&host.interval(&mut session), 1), [State::NotCounting; 2]);
    host.program("branch-misses");
    assert_eq!(states(&host.read(), 1), [State::NotCounting]);
}
