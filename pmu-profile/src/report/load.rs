//! Reads a profile in two passes: first the processes' mappings and names, then the samples.

use std::collections::BTreeMap;
use std::io::{BufRead, Seek};

use pmu_core::cpu::{Cpu, CpuSet};

use super::address_spaces::{Change, Histories};
use super::symbols::{CodeObject, Symbols};
use super::{EventSummary, Interner, Profile, Progress, Sample, StackNode};
use crate::Error;
use crate::file::wire::Record;
use crate::file::{Reader, describe_coverage};

const PROGRESS_STRIDE: u64 = 1 << 16;

/// Hands each record to `take`.
fn pass(
    input: &mut (impl BufRead + Seek),
    step: &str,
    progress: &mut dyn FnMut(Progress<'_>),
    mut take: impl FnMut(Record),
) -> Result<(), Error> {
    let length = input.seek(std::io::SeekFrom::End(0))?;
    input.rewind()?;
    let mut reader = Reader::new(input)?;
    for count in 0.. {
        let Some(record) = reader.next()? else { break };
        take(record);
        if count % PROGRESS_STRIDE == 0 {
            progress(Progress { step, done: reader.position as f64 / length as f64 });
        }
    }
    Ok(())
}

impl Profile {
    /// Reads a profile, and symbolises its addresses from the binaries as they are now. One that was
    /// cut short gives what it has, with a notice.
    pub fn load(input: impl BufRead + Seek, progress: &mut dyn FnMut(Progress<'_>)) -> Result<Profile, Error> {
        Profile::load_on(input, None, progress)
    }

    /// As [`Self::load`], with only the samples that were taken on `cpus`.
    pub fn load_on(
        mut input: impl BufRead + Seek,
        cpus: Option<&CpuSet>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Profile, Error> {
        let (mut notices, mut shares) = (Vec::new(), BTreeMap::new());
        let (mut spaces, mut symbols) = (Histories::default(), Symbols::default());
        let (mut command, mut events, mut is_complete, mut lost_changes) = (String::new(), Vec::new(), false, 0u64);
        pass(&mut input, "reading processes", progress, |record| match record {
            Record::Start { events: sampled, command: recorded, boot_id } => {
                (command, symbols.boot_id) = (recorded, boot_id);
                events = sampled
                    .into_iter()
                    .map(|event| EventSummary { event: event.decode(), samples: 0, estimate: 0, lost: 0, throttled: 0 })
                    .collect();
            }
            Record::Map { pid, time, start, length, offset, path, file_id } => {
                spaces.add(
                    pid,
                    time,
                    Change::Map {
                        start,
                        length,
                        offset,
                        binary: symbols.code.intern(CodeObject::File(path, file_id.decode())),
                    },
                );
            }
            Record::Fork { pid, parent, time } => spaces.add(pid, time, Change::Fork { parent }),
            Record::Name { pid, time, name, is_exec } => {
                if is_exec {
                    spaces.add(pid, time, Change::Exec);
                }
                spaces.add(pid, time, Change::Name(symbols.texts.intern(name)));
            }
            Record::Lost { event: None, count } => lost_changes = lost_changes.saturating_add(count),
            Record::Lost { event: Some(event), count } => {
                if let Some(summary) = events.get_mut(event as usize) {
                    summary.lost = summary.lost.saturating_add(count);
                }
            }
            Record::Throttled { event } => {
                if let Some(summary) = events.get_mut(event as usize) {
                    summary.throttled += 1;
                }
            }
            Record::KernelSymbol { start, end, name } => symbols.kernel_symbols.push((start, end, name)),
            Record::End => is_complete = true,
            Record::Coverage { event, share } => _ = shares.insert(event, share),
            Record::Gap(gap) => notices.push(gap),
            Record::Sample { .. } | Record::Cpu(_) => {}
        })?;
        let spaces = spaces.index();

        let [kernel, unmapped] = [CodeObject::Kernel, CodeObject::Unmapped].map(|code| symbols.code.intern(code));
        let [idle, unnamed] = ["[idle]", "[unknown]"].map(|name| symbols.texts.intern(name.to_owned()));
        let (mut addresses, mut stack_nodes, mut samples) = (Interner::default(), Interner::default(), Vec::new());
        let (mut cpu, mut lacks_cpus) = (None, false);
        pass(&mut input, "reading samples", progress, |record| {
            if let Record::Cpu(number) = record {
                cpu = Some(Cpu(number));
            }
            let Record::Sample { event, pid, tid, time, period, in_kernel, stack } = record else { return };
            lacks_cpus |= cpu.is_none();
            if cpus.zip(cpu).is_some_and(|(cpus, cpu)| !cpus.contains(cpu)) {
                return;
            }
            let period = shares.get(&event).map_or(period, |share| (period as f64 / share) as u64);
            let stack = stack.iter().enumerate().rev().fold(None, |caller, (depth, &address)| {
                // A return address may belong to the line after the call, so 1 is subtracted. The sampled
                // address and the user address at which the kernel was entered are exact.
                let address = address.wrapping_sub(u64::from(depth != 0 && depth != in_kernel as usize));
                let place = if depth < in_kernel as usize {
                    Some((kernel, address))
                } else {
                    spaces.locate(pid, time, address)
                };
                Some(
                    stack_nodes.intern(StackNode { caller, address: addresses.intern(place.unwrap_or((unmapped, 0))) }),
                )
            });
            if let (Some(stack), Some(summary)) = (stack, events.get_mut(event as usize)) {
                (summary.samples, summary.estimate) = (summary.samples + 1, summary.estimate.saturating_add(period));
                let process = spaces.name(pid, time).unwrap_or(if pid == 0 { idle } else { unnamed });
                samples.push(Sample { event, pid, tid, process, stack, time, period });
            }
        })?;

        for (summary, share) in shares.iter().filter_map(|(&event, share)| Some((events.get(event as usize)?, share))) {
            notices.push(describe_coverage(&summary.event.name, *share));
        }
        match cpus {
            Some(_) if lacks_cpus => notices.push("this profile has no CPU numbers, so all CPUs are shown".to_owned()),
            Some(cpus) if samples.is_empty() => notices.push(format!("no sample was taken on {}", cpus.phrase())),
            Some(cpus) => command += &format!(", on {}", cpus.phrase()),
            None => {}
        }
        if !is_complete {
            notices.push("the profile was cut short, so its last samples are missing".to_owned());
        }
        if lost_changes > 0 {
            notices.push(format!(
                "{lost_changes} records of processes and their code were lost, so some samples may be unknown or misplaced"
            ));
        }
        let addresses = symbols.symbolise(&addresses.into_values(), &mut notices, progress);
        Ok(Profile {
            command,
            events,
            notices,
            samples,
            stack_nodes: stack_nodes.into_values(),
            addresses,
            texts: symbols.texts.into_values(),
        })
    }
}
