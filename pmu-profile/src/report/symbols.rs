//! Symbolises addresses, one binary at a time. A binary that has changed since the recording is not used.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Address, Frame, Interner, Progress};
use crate::binary::{Binary, Fingerprint, FingerprintCache, Location};
use crate::kernel;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum CodeObject {
    Kernel,
    Unmapped,
    File(Vec<u8>, Fingerprint),
}

#[derive(Default)]
pub(super) struct Symbols {
    pub code: Interner<CodeObject>,
    pub texts: Interner<String>,
    pub boot_id: String,
    pub kernel_symbols: Vec<(u64, u64, String)>,
}

/// Finds the functions and lines of one code object.
struct Symboliser<'a> {
    /// The binary's name in a report.
    label: String,
    /// The function name for an address that has no symbol.
    unknown: String,
    source: SymbolSource<'a>,
}

enum SymbolSource<'a> {
    None,
    File(Box<Binary>),
    /// Each function's start, end and name, sorted.
    Kernel(&'a [(u64, u64, String)]),
}

impl Symboliser<'_> {
    /// A file that is not the one that was sampled gets no symbols, and a notice.
    fn of_file(path: &[u8], recorded: &Fingerprint, notices: &mut Vec<String>) -> Symboliser<'static> {
        let is_anonymous = path.is_empty() || path.starts_with(b"//anon");
        let path = Path::new(OsStr::from_bytes(if is_anonymous { b"[anonymous]" } else { path }));
        let (label, name) = (path.display().to_string(), path.file_name().unwrap_or_default().display().to_string());
        if !path.is_absolute() {
            return Symboliser { label, unknown: name, source: SymbolSource::None };
        }
        let problem = match (recorded, FingerprintCache::default().of(path)) {
            (Fingerprint::None, _) => Some(("unreadable", "could not be read during the recording")),
            (_, Fingerprint::None) => Some(("missing", "is gone")),
            (_, current) if current != *recorded => Some(("changed", "has changed since the recording")),
            _ => None,
        };
        if let Some((word, sentence)) = problem {
            notices.push(format!("{label} {sentence}, so its samples are not given to functions"));
            return Symboliser { label, unknown: format!("[{word}: {name}]"), source: SymbolSource::None };
        }
        let source = Binary::open(path).map_or(SymbolSource::None, |binary| SymbolSource::File(Box::new(binary)));
        Symboliser { label, unknown: format!("[no symbol: {name}]"), source }
    }

    /// The locations at a file offset or a kernel address, the innermost first.
    fn locations(&self, offset: u64) -> Vec<Location> {
        match &self.source {
            SymbolSource::None => Vec::new(),
            SymbolSource::File(binary) => binary.locations(offset),
            SymbolSource::Kernel(symbols) => {
                let before = &symbols[..symbols.partition_point(|(start, ..)| *start <= offset)];
                let function = before.last().filter(|(_, end, _)| offset < *end).map(|(.., name)| name.clone());
                vec![Location { function, ..Location::default() }]
            }
        }
    }
}

impl Symbols {
    /// The frames of each binary and offset in `sampled`.
    pub fn symbolise(
        &mut self,
        sampled: &[(u32, u64)],
        notices: &mut Vec<String>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Vec<Address> {
        let mut order: Vec<usize> = (0..sampled.len()).collect();
        order.sort_by_key(|&at| sampled[at]);
        let mut named: Vec<(usize, Address)> = Vec::with_capacity(sampled.len());
        for same_binary in order.chunk_by(|&left, &right| sampled[left].0 == sampled[right].0) {
            let done = named.len() as f64 / sampled.len() as f64;
            let symboliser = match self.code.get(sampled[same_binary[0]].0) {
                CodeObject::File(path, fingerprint) => {
                    progress(Progress { step: &String::from_utf8_lossy(path), done });
                    Symboliser::of_file(path, fingerprint, notices)
                }
                CodeObject::Unmapped => Symboliser {
                    label: "[unknown]".to_owned(),
                    unknown: "[unknown]".to_owned(),
                    source: SymbolSource::None,
                },
                CodeObject::Kernel => {
                    // The kernel's symbols are written last, so a truncated profile has none. The running
                    // kernel's are valid until it reboots.
                    if self.kernel_symbols.is_empty() && self.boot_id == kernel::boot_id() {
                        self.kernel_symbols =
                            kernel::symbols_covering(same_binary.iter().map(|&at| sampled[at].1).collect());
                    }
                    if self.kernel_symbols.is_empty() {
                        notices.push("the kernel's symbols were not readable; record as root to get them".to_owned());
                    }
                    self.kernel_symbols.sort();
                    Symboliser {
                        label: "[kernel]".to_owned(),
                        unknown: "[no symbol: kernel]".to_owned(),
                        source: SymbolSource::Kernel(&self.kernel_symbols),
                    }
                }
            };
            let binary = self.texts.intern(symboliser.label.clone());
            for &at in same_binary {
                let mut locations = symboliser.locations(sampled[at].1);
                locations.resize(locations.len().max(1), Location::default());
                let frame = |Location { function, file, line }| Frame {
                    function: self.texts.intern(function.unwrap_or_else(|| symboliser.unknown.clone())),
                    line: file.zip(line).map(|(file, line)| (self.texts.intern(file), line)),
                };
                named.push((at, Address { binary, frames: locations.into_iter().map(frame).collect() }));
            }
        }
        named.sort_by_key(|(at, _)| *at);
        named.into_iter().map(|(_, address)| address).collect()
    }
}
