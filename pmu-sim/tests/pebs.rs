//! PEBS on Skylake, against the layouts in Intel's SDM.

use pmu_sim::{Access, Activity, DebugStore, Model, Pmus, Retired, Ring};

const AREA: u64 = 0x40;
const BUFFER: u64 = 0x100;
const RECORD: u64 = 200;
const FULL: u64 = 1 << 48;
const STLB_MISS_LOADS: u64 = 0x41_11d0;

struct Memory(Vec<u64>);

impl DebugStore for Memory {
    fn read(&mut self, address: u64, words: &mut [u64]) -> bool {
        let found = self.0.get(address as usize / 8..).and_then(|rest| rest.get(..words.len()));
        found.map(|found| words.copy_from_slice(found)).is_some()
    }

    fn write(&mut self, address: u64, words: &[u64]) -> bool {
        self.0[address as usize / 8..][..words.len()].copy_from_slice(words);
        true
    }
}

/// Counter 2 samples with PEBS into a buffer of four records, with the threshold at two.
struct Sampler {
    pmus: Pmus,
    memory: Memory,
}

impl Sampler {
    fn new(select: u64, period: u64) -> Self {
        let mut sampler = Self { pmus: Pmus::new(Model::named("skylake").unwrap(), 2), memory: Memory(vec![0; 256]) };
        let fields = [BUFFER, BUFFER, BUFFER + 4 * RECORD, BUFFER + 2 * RECORD, 0, 0, FULL - period];
        sampler.memory.write(AREA + 0x20, &fields);
        for (msr, value) in [(0x600, AREA), (0x3f1, 1 << 2), (0x4c3, FULL - period), (0x188, select)] {
            sampler.write(msr, value);
        }
        sampler
    }

    fn write(&mut self, msr: u32, value: u64) {
        assert_eq!(self.pmus.wrmsr(0, msr, value), Access::Done(()));
    }

    fn retire(&mut self, ip: u64, activity: Activity) -> bool {
        let mut instruction = Retired::new(Ring::User, activity, ip, ip + 3);
        instruction.data_address = 0xd000 + ip;
        self.pmus.retire(0, &instruction, &mut self.memory)
    }

    fn records(&self) -> Vec<&[u64]> {
        let index = self.memory.0[(AREA + 0x28) as usize / 8];
        self.memory.0[BUFFER as usize / 8..index as usize / 8].chunks(25).collect()
    }
}

/// A load that misses the TLB and hits the L2.
fn miss() -> Activity {
    Activity { instructions: 1, cycles: 50, loads: 1, l1d_load_misses: 1, dtlb_load_misses: 1, ..Activity::default() }
}

#[test]
fn each_period_leaves_a_record_and_the_threshold_interrupts() {
    let mut sampler = Sampler::new(STLB_MISS_LOADS, 3);
    assert!(sampler.pmus.pebs_armed(0) && !sampler.pmus.pebs_armed(1));
    assert!(!sampler.pmus.record_due(0, Ring::User, &(miss() * 2)));
    assert!(sampler.pmus.record_due(0, Ring::User, &(miss() * 3)));
    assert!(!sampler.pmus.record_due(0, Ring::Kernel, &(miss() * 3)));
    let interrupts: Vec<_> = (1..=6).filter(|&ip| sampler.retire(ip, miss())).collect();
    assert_eq!(interrupts, [6]);
    // The next IP, the counter, the address, the source and the eventing IP.
    let fields: Vec<_> = sampler.records().iter().map(|record| [1, 18, 19, 20, 22].map(|at| record[at])).collect();
    assert_eq!(fields, [[6, 4, 0xd003, 0x13, 3], [9, 4, 0xd006, 0x13, 6]]);
    assert_eq!(sampler.pmus.rdmsr(0, 0x38e), Access::Done(1 << 62));
    assert_eq!(sampler.pmus.rdpmc(0, 2), Some(FULL - 3));
}

#[test]
fn an_event_without_pebs_wraps_in_silence() {
    const WALKS_COMPLETED: u64 = 0x41_0e08;
    let mut sampler = Sampler::new(WALKS_COMPLETED, 3);
    assert!((1..=10).all(|ip| !sampler.retire(ip, miss())));
    assert!(sampler.records().is_empty());
    assert_eq!(sampler.pmus.rdpmc(0, 2), Some(7));
}

#[test]
fn a_stall_holds_several_periods_of_linuxs_precise_cycles() {
    for select in [0x10c1_00c0, 0x10c1_01c0] {
        let mut sampler = Sampler::new(select, 15);
        sampler.retire(1, miss());
        assert_eq!(sampler.records().len(), 3);
        assert_eq!(sampler.pmus.rdpmc(0, 2), Some(FULL - 10));
    }
}

#[test]
fn a_full_or_unmapped_buffer_takes_no_record() {
    let mut sampler = Sampler::new(STLB_MISS_LOADS, 1);
    (1..=6).for_each(|ip| _ = sampler.retire(ip, miss()));
    assert_eq!(sampler.records().len(), 4);
    assert_eq!(sampler.pmus.rdmsr(0, 0x38e), Access::Done(1 << 62 | 1 << 2));

    let mut sampler = Sampler::new(STLB_MISS_LOADS, 1);
    sampler.write(0x600, u64::MAX);
    assert!(!sampler.retire(1, miss()) && sampler.records().is_empty());
}

#[test]
fn load_latency_samples_only_loads_above_the_threshold() {
    let mut sampler = Sampler::new(0x41_01cd, 1);
    sampler.write(0x3f1, 1 << 34 | 1 << 2);
    sampler.write(0x3f6, 30);
    sampler.retire(1, Activity { instructions: 1, loads: 1, ..Activity::default() });
    sampler.retire(2, Activity { l2_misses: 1, llc_misses: 1, dtlb_load_misses: 0, ..miss() });
    let [record] = sampler.records()[..] else { panic!("not one record") };
    assert_eq!((record[22], record[20]), (2, 0xa));
    assert!(record[21] > 30);
}
