//! The records here are spelled out from Linux's `uapi/linux/perf_event.h`.

use super::*;

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const THROTTLE: u32 = 5;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const LOST_SAMPLES: u32 = 13;

const KERNEL_MODE: u16 = 1;
const USER_MODE: u16 = 2;
const GUEST_KERNEL_MODE: u16 = 4;
const COMM_EXEC: u16 = 1 << 13;
const EXACT_IP: u16 = 1 << 14;

const KERNEL_CONTEXT: u64 = -128i64 as u64;
const USER_CONTEXT: u64 = -512i64 as u64;
const KERNEL_TEXT: u64 = 0xffff_ffff_8100_0000;

const TIME: u64 = 5_000;
/// Process 7 and its thread 8.
const PID_AND_TID: u64 = pair(7, 8);

const fn pair(first: u32, second: u32) -> u64 {
    first as u64 | (second as u64) << 32
}

fn record(kind: u32, misc: u16, words: &[u64]) -> Vec<u8> {
    let size = 8 + 8 * words.len() as u16;
    let mut bytes = [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &size.to_le_bytes()].concat();
    bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    bytes
}

fn translator(rate: Rate, stacks: bool) -> Translator {
    Translator::new(Sampling { rate, stacks })
}

/// Translates a record other than a sample. `sample_id_all` ends each with the thread and the time.
fn translate(event: Option<u32>, kind: u32, misc: u16, words: &[u64]) -> Option<Translated> {
    let bytes = record(kind, misc, &[words, &[PID_AND_TID, TIME]].concat());
    translator(Rate::Frequency(4000), true).translate(event, &bytes)
}

fn sample(period: u64, in_kernel: u32, stack: &[u64]) -> Option<Translated> {
    let stack = stack.to_vec();
    Some(Translated::Record(Record::Sample { event: 1, pid: 7, tid: 8, time: TIME, period, in_kernel, stack }))
}

fn translate_chain(misc: u16, address: u64, chain: &[u64]) -> Option<Translated> {
    let words = [&[address, PID_AND_TID, TIME, chain.len() as u64], chain].concat();
    translator(Rate::Period(100), true).translate(Some(1), &record(SAMPLE, misc, &words))
}

#[test]
fn a_sample_has_the_fixed_period_or_under_a_frequency_its_own() {
    let translate = |rate, stacks, rest: &[u64]| {
        let bytes = record(SAMPLE, USER_MODE, &[&[0x40, PID_AND_TID, TIME], rest].concat());
        translator(rate, stacks).translate(Some(1), &bytes)
    };
    assert_eq!(translate(Rate::Period(100), false, &[]), sample(100, 0, &[0x40]));
    assert_eq!(translate(Rate::Frequency(4000), false, &[77]), sample(77, 0, &[0x40]));
    assert_eq!(
        translate(Rate::Frequency(4000), true, &[77, 3, USER_CONTEXT, 0x40, 0x50]),
        sample(77, 0, &[0x40, 0x50])
    );
}

#[test]
fn a_kernel_sample_has_kernel_frames_and_then_user_frames() {
    let chain = [KERNEL_CONTEXT, KERNEL_TEXT, KERNEL_TEXT + 8, USER_CONTEXT, 0x40, 0x50];
    let stack = [KERNEL_TEXT, KERNEL_TEXT + 8, 0x40, 0x50];
    assert_eq!(translate_chain(KERNEL_MODE, KERNEL_TEXT, &chain), sample(100, 2, &stack));
}

#[test]
fn a_precise_address_replaces_that_of_the_interrupt() {
    assert_eq!(translate_chain(USER_MODE | EXACT_IP, 0x3c, &[USER_CONTEXT, 0x40, 0x50]), sample(100, 0, &[0x3c, 0x50]));
}

#[test]
fn a_user_sample_that_was_delivered_in_the_kernel_has_no_kernel_frames() {
    let chain = [KERNEL_CONTEXT, KERNEL_TEXT, KERNEL_TEXT + 8, USER_CONTEXT, 0x50];
    assert_eq!(translate_chain(USER_MODE | EXACT_IP, 0x3c, &chain), sample(100, 0, &[0x3c, 0x50]));
}

#[test]
fn a_guest_sample_has_no_address() {
    assert_eq!(translate_chain(GUEST_KERNEL_MODE, KERNEL_TEXT, &[]), sample(100, 0, &[0]));
}

#[test]
fn a_truncated_sample_is_skipped() {
    let bytes = record(SAMPLE, USER_MODE, &[0x40, PID_AND_TID, TIME, 2, USER_CONTEXT, 0x40]);
    let translator = translator(Rate::Period(100), true);
    assert_eq!(translator.translate(Some(1), &bytes), sample(100, 0, &[0x40]));
    for length in 0..bytes.len() {
        assert_eq!(translator.translate(Some(1), &bytes[..length]), None, "{length}");
    }
}

#[test]
fn an_mmap_record_gives_its_range_path_and_time() {
    let words = [PID_AND_TID, 0x1000, 0x2000, 0x300, u64::from_le_bytes(*b"/bin/cat"), 0];
    let path = b"/bin/cat".to_vec();
    let map =
        Record::Map { pid: 7, time: TIME, start: 0x1000, length: 0x2000, offset: 0x300, path, file_id: FileId::None };
    assert_eq!(translate(None, MMAP, USER_MODE, &words), Some(Translated::Record(map)));
}

#[test]
fn a_new_process_is_a_fork_but_a_new_thread_or_an_exit_is_not() {
    let fork = Record::Fork { pid: 9, parent: 7, time: TIME };
    assert_eq!(translate(None, FORK, 0, &[pair(9, 7), pair(9, 8), TIME]), Some(Translated::Record(fork)));
    assert_eq!(translate(None, FORK, 0, &[pair(7, 7), pair(9, 8), TIME]), None);
    assert_eq!(translate(None, EXIT, 0, &[pair(9, 7), pair(9, 8), TIME]), None);
}

#[test]
fn only_the_main_thread_names_its_process() {
    let cat = u64::from_le_bytes(*b"cat\0\0\0\0\0");
    let name = |is_exec| Some(Translated::Record(Record::Name { pid: 7, time: TIME, name: "cat".to_owned(), is_exec }));
    assert_eq!(translate(None, COMM, COMM_EXEC, &[pair(7, 7), cat]), name(true));
    assert_eq!(translate(None, COMM, 0, &[pair(7, 7), cat]), name(false));
    assert_eq!(translate(None, COMM, 0, &[pair(7, 8), cat]), None);
}

#[test]
fn losses_and_throttling_are_reported() {
    const ID: u64 = 999;
    assert_eq!(translate(Some(1), LOST, 0, &[ID, 12]), Some(Translated::RingFull(12)));
    assert_eq!(translate(None, LOST, 0, &[ID, 3]), Some(Translated::RingFull(3)));
    assert_eq!(translate(Some(1), LOST_SAMPLES, 0, &[4]), Some(Translated::DroppedByCpu(4)));
    let throttled = Translated::Record(Record::Throttled { event: 1 });
    assert_eq!(translate(Some(1), THROTTLE, 0, &[TIME, ID, ID]), Some(throttled));
}
