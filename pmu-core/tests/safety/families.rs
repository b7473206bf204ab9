//! Each register family's own rules: enables, shared counters, second registers and errata.

use pmu_core::ErrorKind;
use pmu_core::backend::Counters;
use pmu_core::cpu::Cpu;
use pmu_core::snapshot::{Snapshot, State};
use pmu_sim::Model;

use crate::support::rig::{FOREIGN, Rig, Truth, counters, rotating, states};

const ONE_ENABLE: [&str; 2] = ["pentium-iii", "core-duo"];
const ENABLE: u64 = 1 << 22;
const READS: &str = "cpu/event=0xb7,umask=1,offcore_rsp=0xff01,name=offcore-reads/";
const WRITES: &str = "cpu/event=0xb7,umask=1,offcore_rsp=0xff02,name=offcore-writes/";
const BOTH: &str = "cpu/event=0xb7,umask=1,offcore_rsp=0xff03/";

#[test]
fn every_machine_counts_exactly_and_is_restored() {
    for model in Model::all() {
        let rig = Rig::new(&format!("{},cpus=2", model.name()));
        let before = rig.sim.dump();
        rig.assert_counts(&mut rig.start("instructions:u"));
        rig.assert_restored(&before);
    }
}

#[test]
fn counter_1_alone_runs_on_the_enable_bit_of_select_0() {
    for machine in ONE_ENABLE {
        let rig = Rig::new(&format!("{machine},cpus=1"));
        let before = rig.sim.dump();
        // Only counter 1 has event 12H, multiplications.
        let session = rig.start("MUL");
        assert_eq!(counters(&session), ["1"]);
        assert_eq!(rig.sim.peek(Cpu(0), 0x186), ENABLE);
        assert_eq!(rig.sim.peek(Cpu(0), 0x187), if machine == "core-duo" { 0x43_0012 } else { 0x03_0012 });
        drop(session);
        rig.assert_restored(&before);
    }
}

#[test]
fn the_one_enable_bit_is_shared_with_the_watchdog() {
    for machine in ONE_ENABLE {
        let rig = Rig::new(&format!("{machine},cpus=1,watchdog"));
        let before = rig.sim.dump();
        rig.assert_counts(&mut rig.start("branches"));
        rig.assert_restored(&before);
        assert!(rig.sim.writes().iter().all(|(_, msr, _)| [0x187, 0xc2].contains(msr)), "{machine}");
    }
}

#[test]
fn two_runs_may_end_in_either_order() {
    for machine in ["p5", "pentium-iii", "core-duo", "netburst", "knights-corner", "xeon-e5440", "zen4"] {
        for (leaver, killed) in [(0, false), (1, false), (0, true), (1, true)] {
            let rig = Rig::new(&format!("{machine},cpus=1"));
            let before = rig.sim.dump();
            let mut sessions = vec![rig.start("instructions:u"), rig.start("branches")];
            let leaving = sessions.remove(leaver);
            if killed {
                rig.kill(leaving);
                rig.clear();
            } else {
                drop(leaving);
            }
            sessions[0].sample().unwrap();
            rig.assert_counts(&mut sessions[0]);
            drop(sessions);
            rig.assert_restored(&before);
        }
    }
}

#[test]
fn the_one_enable_bit_never_starts_a_stale_select() {
    const STALE: u64 = 0x13_00c0;
    for (machine, event) in ONE_ENABLE.into_iter().flat_map(|machine| [(machine, "branches"), (machine, "MUL")]) {
        let rig = Rig::new(&format!("{machine},cpus=1"));
        let mut selects = [STALE; 2];
        (0..2).for_each(|n| rig.sim.poke(Cpu(0), 0x186 + n, STALE));
        let before = rig.sim.dump();
        rig.interval(&mut rig.start(event));
        rig.assert_restored(&before);
        for (_, msr, value) in rig.sim.writes().into_iter().filter(|(_, msr, _)| *msr >= 0x186) {
            selects[msr as usize - 0x186] = value;
            assert!(selects[0] & ENABLE == 0 || selects.iter().all(|select| select & !ENABLE != STALE), "{machine}");
        }
    }
}

/// Asserts that there is one row for each `size` CPUs, with the sum of their `quantity`.
fn assert_shared(rig: &Rig, snapshot: &Snapshot, before: &Truth, size: usize, quantity: fn(pmu_sim::Activity) -> u64) {
    let did: Vec<u64> =
        rig.truth().iter().zip(before).map(|(now, then)| quantity(now[0] + now[1] - then[0] - then[1])).collect();
    let expected = did.chunks(size).zip((0..).step_by(size)).map(|(all, cpu)| (Some(Cpu(cpu)), all.iter().sum()));
    let found = snapshot.readings.iter().map(|reading| (reading.cpu, reading.tally.value().unwrap()));
    assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<(_, u64)>>());
    assert!(snapshot.readings.len() > 1);
}

#[test]
fn a_northbridge_event_is_counted_once_for_each_node() {
    for machine in ["opteron-k8", "opteron-10h"] {
        let rig = Rig::new(machine);
        let registers = rig.sim.dump();
        let mut session = rig.start("r07e0");
        let before = rig.truth();
        assert_shared(&rig, &rig.interval(&mut session), &before, before.len() / 2, |did| did.llc_misses);
        drop(session);
        rig.assert_restored(&registers);
    }
}

#[test]
fn a_northbridge_slot_that_another_core_holds_is_avoided() {
    let rig = Rig::new("opteron-10h");
    rig.sim.poke(Cpu(1), 0xc001_0000, 0x43_01e0);
    let first = rig.start_on("r07e0", "0");
    assert_eq!([counters(&first), counters(&rig.start_on("r07e0", "2"))], [["1"], ["2"]]);
}

#[test]
fn a_northbridge_slot_that_another_core_takes_later_is_lost() {
    let rig = Rig::new("opteron-10h");
    let mut session = rig.start("r07e0");
    rig.sim.poke(Cpu(1), 0xc001_0000, 0x4_0043_f7e0);
    assert_eq!(states(&rig.interval(&mut session), 0), [State::Lost]);
    let before = rig.truth();
    assert_shared(&rig, &rig.interval(&mut session), &before, before.len() / 2, |did| did.llc_misses);
}

#[test]
fn a_zen_l3_event_is_counted_once_for_each_cache() {
    for machine in ["zen2", "zen4"] {
        let rig = Rig::new(machine);
        let registers = rig.sim.dump();
        // The second takes the place of the first, through other CPUs.
        for _ in 0..2 {
            rig.program("amd_l3/event=4,umask=0xff/");
        }
        let mut session = rig.watch();
        let before = rig.truth();
        assert_shared(&rig, &rig.interval(&mut session), &before, before.len() / 2, |did| did.l2_misses);
        assert_eq!(counters(&session), ["l3-0"]);
        assert_eq!(counters(&rig.start_on("amd_l3/event=4,umask=1/", "1")), ["l3-1"]);
        rig.clear();
        rig.assert_restored(&registers);
    }
}

#[test]
fn zens_flop_event_gets_an_even_and_odd_pair_or_is_refused() {
    const FLOPS: &str = "cpu/event=3,umask=0xff,name=flops/";
    let rig = Rig::new("zen2,cpus=3");
    rig.cpus().iter().for_each(|cpu| rig.sim.poke(cpu, 0xc001_0202, FOREIGN));
    let mut session = rig.start(FLOPS);
    assert_eq!(counters(&session), ["2+3"]);
    assert_eq!(rig.sim.peek(Cpu(0), 0xc001_0206), 0xf_0040_00ff);
    assert!(rig.assert_counts(&mut session).readings[2].tally.count > 0);
    rig.sim.poke(Cpu(0), 0xc001_020a, FOREIGN);
    assert!(rig.refusal(FLOPS).to_string().contains("pair"));
    rig.sim.poke(Cpu(2), 0xc001_0206, FOREIGN);
    assert_eq!(states(&rig.interval(&mut session), 2), [State::Lost]);
}

#[test]
fn offcore_events_get_a_register_each_and_a_third_value_is_refused() {
    let rig = Rig::new("westmere-ep-dp,cpus=2");
    let before = rig.sim.dump();
    let mut session = rig.start(&format!("{READS},{WRITES}"));
    assert_eq!([0x1a6, 0x1a7].map(|msr| rig.sim.peek(Cpu(0), msr)), [0xff01, 0xff02]);
    rig.assert_counts(&mut session);
    let error = rig.refusal(BOTH);
    assert!(error.kind() == ErrorKind::Busy && error.to_string().contains("second register"), "{error}");
    drop(session);
    rig.assert_restored(&before);
}

#[test]
fn an_offcore_register_that_is_rewritten_is_a_loss() {
    let rig = Rig::new("nehalem-ep,cpus=1");
    let mut session = rig.start(READS);
    rig.sim.poke(Cpu(0), 0x1a6, 0xff02);
    assert_eq!(states(&rig.interval(&mut session), 0), [State::Lost]);
}

#[test]
fn nehalems_siblings_share_their_offcore_register() {
    let rig = Rig::new("nehalem-ep,cpus=2");
    let before = rig.sim.dump();
    let session = rig.start_on(READS, "0");
    let events = rig.events(WRITES);
    let refused = rig.driver().start(&pmu_core::backend::msr::Request::new(&events, &crate::support::rig::cpus("1")));
    assert_eq!(refused.err().unwrap().kind(), ErrorKind::Busy);
    drop(session);
    let mut session = rig.try_start(&format!("{READS},{WRITES}"), rotating).unwrap();
    for cpu in [0, 1, 0, 1] {
        assert_eq!(states(&rig.interval(&mut session), cpu), [State::Scaled; 2]);
    }
    drop(session);
    rig.assert_restored(&before);
}

#[test]
fn pentium_4_siblings_count_on_separate_counters() {
    let rig = Rig::new("netburst,cpus=2");
    let before = rig.sim.dump();
    let mut session = rig.start("instructions,branches");
    let mut used = counters(&session);
    used.sort();
    used.dedup();
    assert_eq!(used.len(), 4);
    rig.assert_counts(&mut session);
    drop(session);
    let (mut first, mut second) = (rig.start_on("instructions", "0"), rig.start_on("instructions", "1"));
    assert_ne!(counters(&first), counters(&second));
    rig.assert_counts(&mut second);
    drop(second);
    first.sample().unwrap();
    rig.assert_counts(&mut first);
    drop(first);
    rig.assert_restored(&before);
}

#[test]
fn a_pentium_4s_second_thread_counts_its_own_events_while_the_first_is_offline() {
    let rig = Rig::new("netburst,cpus=2,online=1");
    let mut session = rig.start("instructions");
    rig.assert_counts(&mut session);
    rig.sim.set_online(Cpu(0), true);
    rig.assert_counts(&mut session);
}

#[test]
fn nehalem_runs_its_reset_sequence_unless_a_counter_is_in_use() {
    // As Linux's intel_pmu_nhm_workaround has it.
    let sequence = [(0x186, 0x43_00b5), (0x187, 0x43_00d2), (0x188, 0x43_00b1), (0x189, 0x43_00b1), (0x38f, 0xf)];
    for in_use in [false, true] {
        let rig = Rig::new("nehalem-ep,cpus=1");
        rig.sim.poke(Cpu(0), 0x189, if in_use { FOREIGN } else { 0 });
        let before = rig.sim.dump();
        rig.assert_counts(&mut rig.start("r00c4"));
        let mut writes = rig.sim.writes().into_iter().map(|(_, msr, value)| (msr, value));
        let mut steps = sequence.into_iter().chain([(0x38f, 0), (0x186, 0x43_00c4)]);
        assert_eq!(steps.all(|step| writes.any(|write| write == step)), !in_use);
        rig.assert_restored(&before);
    }
}
