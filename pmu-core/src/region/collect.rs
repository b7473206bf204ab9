//! Tells a program's markers what to count, and reads the files that its threads write.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::file::{self, MAX_COLUMNS, MAX_REGIONS, column, header, record};
use super::{EVENTS_VARIABLE, FOLDER_VARIABLE};
use crate::snapshot::{Method, State};

/// How one column's counts were spread over a region's calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// The sum over all calls.
    pub total: u64,
    /// The minimum and maximum of one call.
    pub range: Option<(u64, u64)>,
    /// Why the total is not exact, if it is not.
    pub state: State,
    buckets: Vec<u64>,
}

impl Distribution {
    /// The count that this share of the calls did not exceed, to within an eighth.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let (least, most) = self.range?;
        let rank = (share * self.buckets.iter().map(|&calls| calls as f64).sum::<f64>()).ceil().max(1.0);
        let mut reached = self.buckets.iter().scan(0.0, |seen, &calls| {
            *seen += calls as f64;
            Some(*seen)
        });
        Some(file::bucket_middle(reached.position(|seen| seen >= rank)?).max(least).min(most))
    }

    /// Adds other calls of the same region.
    pub fn merge(&mut self, other: &Distribution) {
        self.total = self.total.saturating_add(other.total);
        self.range = [self.range, other.range].into_iter().flatten().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let is_mixed = self.state.has_value() != other.state.has_value();
        self.state = if is_mixed { State::AtLeast } else { self.state.max(other.state) };
        self.buckets.resize(self.buckets.len().max(other.buckets.len()), 0);
        self.buckets.iter_mut().zip(&other.buckets).for_each(|(sum, calls)| *sum = sum.saturating_add(*calls));
    }
}

/// The counts of one region of one thread.
#[doc(alias = "RegionCounts")]
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionTally {
    /// The names of the regions that enclose it, then its own.
    pub path: Vec<String>,
    /// How often it ended.
    pub calls: u64,
    /// The time-stamp counter, then each event. A region's counts include those inside it.
    pub columns: Vec<Distribution>,
}

/// What one thread recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadRegions {
    /// The thread's id.
    pub thread: u64,
    /// Its regions, each after the one that encloses it.
    pub regions: Vec<RegionTally>,
    /// For each column, the marker overhead: what an empty region counts. Every call includes it.
    #[doc(alias = "overhead")]
    pub costs: Vec<Option<u64>>,
    /// For each column, how it was read.
    pub methods: Vec<Method>,
    /// For each column, whether the kernel allowed only user mode.
    pub user_only: Vec<bool>,
    /// What went wrong, a sentence each.
    pub problems: Vec<String>,
    /// False if some of the thread's regions were not counted, so that totals over threads are too low.
    pub is_whole: bool,
}

/// Gathers the regions of a program that is started with [`Self::environment`].
pub struct Collector {
    folder: PathBuf,
    events: String,
}

fn words(file: &File, start: usize, count: usize) -> io::Result<Vec<u64>> {
    let mut bytes = vec![[0; 8]; count];
    file.read_exact_at(bytes.as_flattened_mut(), 8 * start as u64)?;
    Ok(bytes.into_iter().map(u64::from_le_bytes).collect())
}

fn distribution(words: &[u64], flags: u64, calls: u64) -> Distribution {
    let state = if flags & file::NO_FREE_COUNTER != 0 {
        State::Lost
    } else if flags & file::IS_OPEN == 0 {
        State::Unsupported
    } else {
        match words[column::LOST] {
            0 => State::Ok,
            lost if lost < calls => State::AtLeast,
            _ => State::Lost,
        }
    };
    let range = (words[column::INVERTED_MIN] != 0).then(|| (!words[column::INVERTED_MIN], words[column::MAX]));
    Distribution { total: words[column::TOTAL], range, state, buckets: words[column::BUCKETS..].to_vec() }
}

impl Collector {
    /// Uses `folder`, which must be empty and private, to have `events` counted.
    pub fn new(folder: &Path, events: &[&str]) -> Collector {
        Collector { folder: folder.to_owned(), events: events.join("\n") }
    }

    /// The variables that switch the markers on.
    pub fn environment(&self) -> [(&'static str, OsString); 2] {
        [(FOLDER_VARIABLE, self.folder.clone().into()), (EVENTS_VARIABLE, self.events.clone().into())]
    }

    /// Hands each thread's record to `take`, in the order in which the threads were numbered.
    pub fn collect(&self, take: impl FnMut(ThreadRegions)) -> io::Result<()> {
        self.read_folder(false, take)
    }

    /// As [`Self::collect`] while the program runs, for the threads that have ended.
    /// Their files are removed.
    pub fn collect_ended(&self, take: impl FnMut(ThreadRegions)) -> io::Result<()> {
        self.read_folder(true, take)
    }

    fn read_folder(&self, is_running: bool, mut take: impl FnMut(ThreadRegions)) -> io::Result<()> {
        let mut paths: Vec<PathBuf> = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path()).collect();
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        for path in paths {
            if let Some(failed) = self.failed_thread(&path) {
                take(failed);
                fs::remove_dir(path)?;
                continue;
            }
            let file =
                File::options().read(true).custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK).open(&path)?;
            let has_ended = || words(&file, header::FLAGS, 1).is_ok_and(|flags| flags[0] & file::HAS_ENDED != 0);
            if is_running && !has_ended() {
                continue;
            }
            // A thread that was killed while it started has recorded nothing.
            if let Some(head) = words(&file, 0, header::LENGTH).ok().filter(|head| head[header::MAGIC] == file::MAGIC) {
                take(self.read_thread(&file, &head)?);
            }
            if is_running {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn column_count(&self) -> usize {
        (1 + self.events.lines().count()).min(MAX_COLUMNS)
    }

    fn failed_thread(&self, path: &Path) -> Option<ThreadRegions> {
        let (error, thread) = path.file_name()?.to_str()?.strip_prefix(file::FAILURE_PREFIX)?.split_once('-')?;
        let problem = match Errno::from_raw(error.parse().ok()?) {
            Errno::ENOSPC => self.no_space_message(),
            Errno::EMFILE => {
                "some threads were not counted: the program has no descriptor left; raise `ulimit -n`".to_owned()
            }
            error => format!("some threads were not counted: {}", error.desc()),
        };
        Some(ThreadRegions {
            thread: thread.parse().ok()?,
            regions: Vec::new(),
            costs: vec![None; self.column_count()],
            methods: vec![Method::Rdpmc; self.column_count()],
            user_only: vec![false; self.column_count()],
            problems: vec![problem],
            is_whole: false,
        })
    }

    fn no_space_message(&self) -> String {
        let parent = self.folder.parent().unwrap_or(&self.folder);
        format!("some regions were not counted: {} is full; free some space there", parent.display())
    }

    fn read_thread(&self, file: &File, head: &[u64]) -> io::Result<ThreadRegions> {
        if head[header::VERSION] != file::VERSION {
            return Err(io::Error::other("the program's pmuctl library is newer than this pmuctl; use a newer one"));
        }
        let column_count = self.column_count();
        let damaged = || io::Error::other("the program overwrote the record of its regions");
        if head[header::COLUMNS] != column_count as u64 || head[header::REGIONS] > MAX_REGIONS as u64 {
            return Err(damaged());
        }
        let flags = &head[header::FLAGS..][..column_count];
        let mut regions: Vec<RegionTally> = Vec::new();
        for number in 0..head[header::REGIONS] as usize {
            let words = words(
                file,
                file::record_offset(number, column_count),
                record::COLUMNS + column_count * column::LENGTH,
            )?;
            let mut path = match (words[record::PARENT] as usize).checked_sub(1) {
                Some(parent) => regions.get(parent).ok_or_else(damaged)?.path.clone(),
                None => Vec::new(),
            };
            path.push(file::read_text(&words[record::NAME..record::COLUMNS]));
            let calls = words[record::CALLS];
            let columns = words[record::COLUMNS..].chunks(column::LENGTH).zip(flags);
            regions.push(RegionTally {
                path,
                calls,
                columns: columns.map(|(words, &flags)| distribution(words, flags, calls)).collect(),
            });
        }
        let overflow = match flags[0] & file::NO_SPACE {
            0 => "some regions were not counted: a thread has room for 256, nested 32 deep".to_owned(),
            _ => self.no_space_message(),
        };
        let problems = [
            (head[header::OVERFLOWS], overflow.as_str()),
            (head[header::MISMATCHES], "a region was ended that was not the innermost; that marker was ignored"),
            (head[header::DEPTH], "a region never ended; its last call is not counted"),
        ];
        let problems = problems.into_iter().filter(|(count, _)| *count > 0).map(|(_, problem)| problem.to_owned());
        let message = Some(file::read_text(&head[header::MESSAGE..])).filter(|message| !message.is_empty());
        Ok(ThreadRegions {
            thread: head[header::THREAD],
            regions,
            costs: flags
                .iter()
                .zip(&head[header::OVERHEADS..])
                .map(|(flags, &cost)| (flags & file::IS_OPEN != 0).then_some(cost))
                .collect(),
            methods: flags
                .iter()
                .map(|flags| if flags & file::USES_RDPMC != 0 { Method::Rdpmc } else { Method::Syscall })
                .collect(),
            user_only: flags.iter().map(|flags| flags & file::IS_USER_ONLY != 0).collect(),
            problems: problems.chain(message).collect(),
            is_whole: head[header::OVERFLOWS] == 0,
        })
    }
}
