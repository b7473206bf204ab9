//! Hosts that forbid something, and hosts with no working PMU.

use std::collections::HashSet;

use pmu_core::backend::{Counters, Notice};
use pmu_core::cpu::Cpu;
use pmu_core::event::entries;
use pmu_core::snapshot::{Method, State};
use pmu_core::{Denial, Error, ErrorKind};

use crate::support::rig::{Rig, TICK, states};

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
        let rig = Rig::new(&format!("xeon-e5440,{option}"));
        let error = rig.refusal("branches");
        assert!(matches!(error, Error::Denied(found) if found == denial), "{option}: {error}");
        assert_eq!(error.kind(), ErrorKind::NoAccess);
        let message = error.with_hint();
        assert!(message.contains(fix) && message.contains("sudo") == (fix == "sudo"), "{message}");
        assert!(messages.insert(message) && rig.journals().is_empty());
    }
}

#[test]
fn a_thousand_intervals_write_no_register() {
    let rig = Rig::new("skylake,cpus=2,watchdog");
    rig.program("branches");
    let mut sessions = [rig.watch(), rig.start("cycles,instructions")];
    let writes = rig.sim.writes().len();
    for _ in 0..1_000 {
        rig.sim.advance(10 * TICK);
        for session in &mut sessions {
            assert!(session.sample().unwrap().readings.iter().all(|reading| reading.tally.state() == State::Ok));
        }
    }
    assert_eq!(rig.sim.writes().len(), writes);
}

#[test]
fn events_are_listed_without_a_driver_or_a_privilege() {
    let listed = |spec| entries(&Rig::new(spec).processor.pmus()[0]).count();
    assert!(listed("xeon-e5440") > 100);
    assert_eq!(listed("xeon-e5440,no-driver,no-permission"), listed("xeon-e5440"));
}

#[test]
fn each_rdpmc_setting_counts_and_reports_its_method() {
    for (setting, method) in [(0, Method::Device), (1, Method::Rdpmc), (2, Method::Rdpmc)] {
        for machine in ["xeon-e5440", "alderlake"] {
            let rig = Rig::new(&format!("{machine},rdpmc={setting}"));
            let mut session = rig.start("branches,instructions");
            assert!(rig.assert_counts(&mut session).readings.iter().all(|reading| reading.method == method));
            assert_eq!(rig.sim.rdpmc_count() > 0, method == Method::Rdpmc);
            assert_eq!(session.take_notices().len(), usize::from(method == Method::Device));
        }
    }
}

#[test]
fn losing_rdpmc_mid_run_loses_no_count() {
    let rig = Rig::new("xeon-e5440");
    let mut session = rig.start("branches");
    rig.sim.set_rdpmc(0);
    assert!(rig.assert_counts(&mut session).readings.iter().all(|reading| reading.method == Method::Device));
    assert!(matches!(session.take_notices()[..], [Notice::ReadsThroughDevice { .. }]));
}

#[test]
fn a_virtual_machine_without_a_pmu_gets_no_advice_about_permissions() {
    for machine in ["skylake", "opteron-k8", "zen4"] {
        for defect in ["faults", "reads-zero"] {
            let rig = Rig::new(&format!("{machine},hypervisor,pmu={defect}"));
            let error = rig.refusal("branches");
            assert_eq!(error.kind(), ErrorKind::NoPmu, "{machine} {defect}: {error}");
            assert!(["sudo", "root", "permission"].iter().all(|word| !error.with_hint().contains(word)));
            assert!(rig.journals().is_empty());
        }
    }
}

#[test]
fn a_pmu_that_never_counts_gives_no_zeros() {
    let rig = Rig::new("skylake,hypervisor,pmu=never-counts");
    let mut session = rig.start("branches,instructions");
    assert!(session.take_notices().contains(&Notice::NotCounting));
    assert_eq!(states(&rig.interval(&mut session), 1), [State::NotCounting; 2]);
    rig.program("branch-misses");
    assert_eq!(states(&rig.read(), 1), [State::NotCounting]);
}
