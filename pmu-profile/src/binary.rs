//! ELF files: telling whether one has changed, and finding its symbols and debug information.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use rustc_hash::FxHashMap;

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Identifies one version of a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fingerprint {
    /// The path is not a regular file, or could not be read.
    None,
    BuildId(Vec<u8>),
    /// For a file without a build ID.
    Metadata {
        size: u64,
        modified: (i64, i64),
    },
}

type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

/// Parses a regular file only. A profile can name any path, and opening a device or a pipe could act
/// on it or block.
fn with_elf<T>(path: &Path, action: impl FnOnce(&Elf<'_>) -> Option<T>) -> Option<T> {
    if !path.is_file() {
        return None;
    }
    let cache = ReadCache::new(File::open(path).ok()?);
    action(&object::File::parse(&cache).ok()?)
}

fn build_id(path: &Path) -> Option<Vec<u8>> {
    with_elf(path, |elf| Some(elf.build_id().ok()??.to_vec()))
}

/// Fingerprints, kept for as long as the file's metadata stays the same.
#[derive(Default)]
pub(crate) struct FingerprintCache(FxHashMap<[u64; 4], Fingerprint>);

impl FingerprintCache {
    pub fn of(&mut self, path: &Path) -> Fingerprint {
        let Some(file) = fs::metadata(path).ok().filter(|file| path.is_absolute() && file.is_file()) else {
            return Fingerprint::None;
        };
        let metadata = || Fingerprint::Metadata { size: file.len(), modified: (file.mtime(), file.mtime_nsec()) };
        let key = [file.dev(), file.ino(), file.ctime() as u64, file.ctime_nsec() as u64];
        self.0.entry(key).or_insert_with(|| build_id(path).map_or_else(metadata, Fingerprint::BuildId)).clone()
    }
}

/// A function and a line. An address in inlined code has several, the innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Location {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub(crate) struct Binary {
    /// Each segment's offset and length in the file, and its address.
    segments: Vec<[u64; 3]>,
    /// Each function's start, end and mangled name, in order.
    functions: Vec<(u64, u64, String)>,
    lines: Option<addr2line::Loader>,
}

fn functions(elf: &Elf<'_>) -> Option<Vec<(u64, u64, String)>> {
    let symbols = elf
        .symbols()
        .chain(elf.dynamic_symbols())
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
    Some(
        symbols
            .filter_map(|symbol| {
                Some((symbol.address(), symbol.address().checked_add(symbol.size())?, symbol.name().ok()?.to_owned()))
            })
            .collect(),
    )
}

fn by_build_id(id: &[u8]) -> PathBuf {
    let digits: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (folder, rest) = digits.split_at(digits.len().min(2));
    format!("{DEBUG_ROOT}/.build-id/{folder}/{rest}.debug").into()
}

/// The separate debug file, where gdb would look for it, if its build ID or checksum matches.
fn debug_file(path: &Path, elf: &Elf<'_>) -> Option<PathBuf> {
    let id = elf.build_id().ok().flatten();
    let link = elf.gnu_debuglink().ok().flatten();
    let folder = path.parent()?;
    let folders =
        [folder.to_owned(), folder.join(".debug"), Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?)];
    let linked =
        link.into_iter().flat_map(|(name, _)| folders.iter().map(move |folder| folder.join(OsStr::from_bytes(name))));
    id.map(by_build_id).into_iter().chain(linked).filter(|candidate| candidate != path && candidate.is_file()).find(
        |candidate| match (id, link) {
            (Some(id), _) => build_id(candidate).as_deref() == Some(id),
            (None, link) => {
                fs::read(candidate).ok().map(|bytes| crc32fast::hash(&bytes)) == link.map(|(_, checksum)| checksum)
            }
        },
    )
}

/// The file of debug information that several packages share, if there is one.
fn shared_debug_file(path: &Path) -> Option<PathBuf> {
    with_elf(path, |elf| {
        let (name, id) = elf.gnu_debugaltlink().ok()??;
        let candidates = [path.canonicalize().ok()?.parent()?.join(OsStr::from_bytes(name)), by_build_id(id)];
        candidates.into_iter().find(|candidate| build_id(candidate).as_deref() == Some(id))
    })
}

impl Binary {
    pub fn open(path: &Path) -> Option<Binary> {
        let (segments, mut all, debug) = with_elf(path, |elf| {
            let segments =
                elf.segments().map(|segment| [segment.file_range().0, segment.file_range().1, segment.address()]);
            Some((segments.collect(), functions(elf)?, debug_file(path, elf)))
        })?;
        all.extend(debug.as_ref().and_then(|debug| with_elf(debug, functions)).unwrap_or_default());
        // Of several names for one address, keep the shortest that has no leading underscore.
        all.sort_by_key(|(start, _, name)| (*start, name.starts_with('_'), name.len()));
        all.dedup_by_key(|(start, ..)| *start);
        let source = debug.as_deref().unwrap_or(path);
        Some(Binary {
            segments,
            functions: all,
            lines: addr2line::Loader::new_with_sup(source, shared_debug_file(source)).ok(),
        })
    }

    /// The locations at `offset` in the file, the innermost first. An address between two symbols gets
    /// the name of neither.
    pub fn locations(&self, offset: u64) -> Vec<Location> {
        let segment = self.segments.iter().find(|[start, length, _]| offset.wrapping_sub(*start) < *length);
        let Some(address) = segment.map(|[start, _, address]| address.wrapping_add(offset - start)) else {
            return Vec::new();
        };
        let mut locations = Vec::new();
        if let Some(mut frames) = self.lines.as_ref().and_then(|lines| lines.find_frames(address).ok()) {
            while let Ok(Some(frame)) = frames.next() {
                let (file, line) =
                    frame.location.map_or((None, None), |location| (location.file.map(str::to_owned), location.line));
                locations.push(Location {
                    function: frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
                    file,
                    line,
                });
            }
        }
        let before = self.functions.partition_point(|(start, ..)| *start <= address);
        if let Some((.., name)) = self.functions[..before].last().filter(|(_, end, _)| address < *end) {
            let outermost = locations.pop().unwrap_or_default();
            locations.push(Location {
                function: Some(addr2line::demangle_auto(name.into(), None).into_owned()),
                ..outermost
            });
        }
        locations
    }
}
