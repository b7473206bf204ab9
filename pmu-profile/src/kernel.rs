//! The running kernel's symbols.

use std::fs;

/// kallsyms has no sizes, so a function ends at the next symbol, or at most this far from its start.
const LONGEST_FUNCTION: u64 = 1 << 20;

pub(crate) fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// The start, end and name of each function that holds one of `addresses`, or ends at one. There
/// are none for a user from whom the kernel hides its addresses.
pub(crate) fn symbols_covering(mut addresses: Vec<u64>) -> Vec<(u64, u64, String)> {
    if addresses.is_empty() {
        return Vec::new();
    }
    addresses.sort_unstable();
    let list = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let symbols = list.lines().filter_map(|line| {
        let mut words = line.split_ascii_whitespace();
        Some((u64::from_str_radix(words.next()?, 16).ok()?, words.nth(1)?))
    });
    let mut symbols: Vec<(u64, &str)> = symbols.filter(|(start, _)| *start != 0).collect();
    // Of several names for one address the last is kept, so those with a leading underscore go first.
    symbols.sort_by_key(|(start, name)| (*start, !name.starts_with('_')));
    let is_hit = |start: u64, end: u64| {
        addresses.get(addresses.partition_point(|&address| address < start)).is_some_and(|&address| address <= end)
    };
    let functions = symbols
        .windows(2)
        .map(|pair| (pair[0].0, pair[1].0.min(pair[0].0.saturating_add(LONGEST_FUNCTION)), pair[0].1));
    functions
        .filter(|&(start, end, _)| start < end && is_hit(start, end))
        .map(|(start, end, name)| (start, end, name.to_owned()))
        .collect()
}
