//! CPUID dumps, in the text format of `cpuid -r`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::{Cpu, Identity, on_own_thread, select_cpus};
use crate::machine::Machine;

type Leaves = BTreeMap<(u32, u32), [u32; 4]>;

/// The CPUID leaves of one or more CPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuidDump(BTreeMap<Cpu, Leaves>);

/// Why a text is no CPUID dump.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DumpError {
    /// A line starts like a leaf or a CPU heading, and goes on otherwise.
    #[error(
        "line {0} is neither `CPU 0:` nor `0x00000001 0x00: eax=0x... ebx=0x... ecx=0x... edx=0x...`; make the file with `cpuid -r`"
    )]
    BadLine(usize),
    /// Leaf 0 or 1 has two different values on one CPU.
    #[error("line {0} gives a leaf a second, different value; keep one dump per file")]
    Contradiction(usize),
    /// The leaves that identify a CPU are missing.
    #[error("it lacks leaves 0 and 1, which identify a CPU; make the file with `cpuid -r`")]
    NoIdentity,
}

impl CpuidDump {
    /// Each CPU of the dump, decoded.
    pub(crate) fn identities(&self) -> impl Iterator<Item = (Cpu, Identity)> + '_ {
        self.0.iter().map(|(&cpu, leaves)| {
            let cpuid = |leaf, subleaf| leaves.get(&(leaf, subleaf)).copied().unwrap_or_default();
            (cpu, Identity::read(&cpuid))
        })
    }

    /// The leaves of every CPU that the process may run on, less the serial number.
    pub fn of(machine: &dyn Machine) -> crate::Result<CpuidDump> {
        let cpus = select_cpus(machine, None)?;
        on_own_thread(machine, || {
            let mut dump = CpuidDump::default();
            for cpu in cpus.iter().filter(|&cpu| machine.pin(cpu).is_ok()) {
                dump.capture(cpu, &|leaf, subleaf| machine.cpuid(leaf, subleaf));
                if machine.current_cpu() != Some(cpu) {
                    dump.0.remove(&cpu);
                }
            }
            dump
        })
    }

    /// Records the leaves of `cpu`, less the serial number in leaf 3.
    pub fn capture(&mut self, cpu: Cpu, cpuid: &dyn Fn(u32, u32) -> [u32; 4]) {
        const WITH_SUBLEAVES: [u32; 7] = [4, 7, 0xb, 0x18, 0x1f, 0x23, 0x8000_001d];
        let leaves = self.0.entry(cpu).or_default();
        for base in [0, 0x8000_0000] {
            let top = cpuid(base, 0)[0];
            let top = if top >> 8 == base >> 8 { top } else { base };
            for leaf in (base..=top).filter(|&leaf| leaf != 3) {
                for subleaf in 0..if WITH_SUBLEAVES.contains(&leaf) { 16 } else { 1 } {
                    let registers = cpuid(leaf, subleaf);
                    if subleaf == 0 || registers[0] != 0 {
                        leaves.insert((leaf, subleaf), registers);
                    }
                }
            }
        }
    }
}

fn hex(word: &str) -> Option<u32> {
    u32::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

fn leaf_line(line: &str) -> Option<((u32, u32), [u32; 4])> {
    let (address, values) = line.split_once(':')?;
    let key = match address.split_whitespace().collect::<Vec<_>>()[..] {
        // Old versions of the tool print no subleaf.
        [leaf] => (hex(leaf)?, 0),
        [leaf, subleaf] => (hex(leaf)?, hex(subleaf)?),
        _ => return None,
    };
    let mut words = values.split_whitespace();
    let mut next = |name| hex(words.next()?.strip_prefix(name)?);
    Some((key, [next("eax=")?, next("ebx=")?, next("ecx=")?, next("edx=")?]))
}

impl FromStr for CpuidDump {
    type Err = DumpError;

    /// Lines that are neither a leaf nor a heading are skipped, so a dump can be part of a report.
    fn from_str(text: &str) -> Result<Self, DumpError> {
        let mut cpus: BTreeMap<Cpu, Leaves> = BTreeMap::new();
        let mut cpu = Cpu(0);
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").to_ascii_lowercase();
        for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
            let heading = line.strip_prefix("cpu").and_then(|rest| rest.strip_suffix(':'));
            if let Some(digits) = heading.map(str::trim)
                && digits.bytes().all(|byte| byte.is_ascii_digit())
            {
                let index = if digits.is_empty() { Some(0) } else { digits.parse().ok() };
                cpu = Cpu(index.filter(|&n| n < Cpu::LIMIT).ok_or(DumpError::BadLine(number))?);
            } else if line.starts_with("0x") || line.contains("eax=") {
                let (key, registers) = leaf_line(line).ok_or(DumpError::BadLine(number))?;
                // Other leaves repeat in dumps without subleaf numbers, and the first is subleaf 0.
                if *cpus.entry(cpu).or_default().entry(key).or_insert(registers) != registers && key.0 <= 1 {
                    return Err(DumpError::Contradiction(number));
                }
            }
        }
        let identified = |leaves: &Leaves| leaves.contains_key(&(0, 0)) && leaves.contains_key(&(1, 0));
        if cpus.is_empty() || !cpus.values().all(identified) {
            return Err(DumpError::NoIdentity);
        }
        Ok(CpuidDump(cpus))
    }
}

impl fmt::Display for CpuidDump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (cpu, leaves) in &self.0 {
            writeln!(f, "CPU {cpu}:")?;
            for ((leaf, subleaf), [eax, ebx, ecx, edx]) in leaves {
                writeln!(
                    f,
                    "   {leaf:#010x} {subleaf:#04x}: eax={eax:#010x} ebx={ebx:#010x} ecx={ecx:#010x} edx={edx:#010x}"
                )?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pentium_iiis_serial_number_is_left_out() {
        let mut dump = CpuidDump::default();
        dump.capture(Cpu(0), &|leaf, _| if leaf == 3 { [0, 0, 0x5e71a1, 0x5e71a1] } else { [4, 0, 0, 0] });
        assert!(dump.to_string().contains("0x00000004 0x00") && !dump.to_string().contains("5e71a1"));
    }
}
