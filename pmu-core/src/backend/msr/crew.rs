//! One thread for each reader. The calling thread does the work of a reader that is remote: one
//! whose CPU is to be left alone, or gives its thread no time.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::reader::{Reader, Remote};
use super::rhythm::Rhythm;
use crate::cpu::{Cpu, CpuSet};
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::sys::{STARVATION_CHECK, ThreadId, give_up_perf_capabilities};

/// Descriptors left for everything but the msr devices.
const SPARE_DESCRIPTORS: u64 = 64;
const STACK_BYTES: usize = 256 << 10;
/// A thread holds its reader for about this long when it reads ahead.
const LOCK_PAUSE: Duration = Duration::from_micros(50);

pub(super) type Task = Arc<dyn Fn(&mut Reader) -> Result<()> + Send + Sync>;

enum Order {
    /// Run the task, and wake this thread if no other is still at it.
    Run(Task, Thread),
    Quit,
}

struct Post {
    reader: Mutex<Reader>,
    order: Mutex<Option<Order>>,
    has_order: AtomicBool,
    remote: Remote,
    thread: ThreadId,
}

/// What all the threads share.
struct Board {
    rhythm: Rhythm,
    /// How many orders are out, so that only the last thread to finish wakes the caller.
    working: AtomicUsize,
    /// The errors and panics, with the CPU of each.
    failures: Mutex<Vec<(Cpu, thread::Result<Error>)>>,
    /// Whether all devices can be open at once.
    keeps_open: bool,
}

struct Member {
    cpu: Cpu,
    machine: Arc<dyn Machine>,
    post: Arc<Post>,
    thread: Option<JoinHandle<()>>,
}

impl Member {
    fn give(&self, order: Order) {
        *self.take(&self.post.order) = Some(order);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    fn reader(&self) -> MutexGuard<'_, Reader> {
        self.take(&self.post.reader)
    }

    /// Locks what the thread may have held when it lost its CPU.
    fn take<'a, T>(&self, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
        let (mut checked, mut last_seen) = (None, None);
        loop {
            match mutex.try_lock() {
                Ok(guard) => return guard,
                Err(TryLockError::Poisoned(poison)) => return poison.into_inner(),
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
            }
            if checked.is_none_or(|checked: Instant| checked.elapsed() >= STARVATION_CHECK) {
                self.fetch_if_starved(&mut last_seen);
                checked = Some(Instant::now());
            }
        }
    }

    /// Lets a thread that gets no time finish here what it has begun. It gets no further order.
    fn fetch_if_starved(&self, last_seen: &mut Option<Duration>) {
        // A CPU that runs the caller has time for the thread too.
        let is_elsewhere = |_: &i32| self.machine.current_cpu() != Some(self.cpu);
        if let Some(thread) = self.post.thread.if_starved(&*self.machine, last_seen).filter(is_elsewhere) {
            // Set first, so that the thread knows why it has moved.
            self.post.remote.set();
            self.machine.fetch_thread(thread);
        }
    }
}

pub(super) struct Crew {
    members: Vec<Member>,
    board: Arc<Board>,
    /// How many devices may be open at once.
    most_open: usize,
    poll: Task,
}

/// A panic in one task must not keep the registers from being restored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Board {
    fn new(keeps_open: bool) -> Arc<Board> {
        Arc::new(Board { rhythm: Rhythm::irregular(), working: 0.into(), failures: Mutex::default(), keeps_open })
    }

    /// Runs a task. A failure is kept once the reader is free, so that no thread holds both locks.
    fn perform(&self, task: &Task, mut reader: MutexGuard<'_, Reader>) {
        let (cpu, failure) = (reader.run.cpu, catch_unwind(AssertUnwindSafe(|| task(&mut reader).err())).transpose());
        if !self.keeps_open {
            reader.registers.close();
        }
        drop(reader);
        if let Some(failure) = failure {
            lock(&self.failures).push((cpu, failure));
        }
    }
}

fn serve(post: &Post, board: &Board, cpu: Cpu) {
    post.thread.publish();
    give_up_perf_capabilities();
    let mut has_slept = false;
    loop {
        let order = lock(&post.order).take();
        match order {
            None if has_slept => lock(&post.reader).read_ahead(),
            None => {}
            Some(Order::Quit) => return,
            Some(Order::Run(task, caller)) => {
                board.perform(&task, lock(&post.reader));
                post.has_order.store(false, Ordering::Release);
                if board.working.fetch_sub(1, Ordering::AcqRel) == 1 {
                    caller.unpark();
                }
            }
        }
        let sleep = board.rhythm.sleep_of(cpu).filter(|_| board.keeps_open && !post.remote.get());
        sleep.map_or_else(thread::park, thread::park_timeout);
        has_slept = sleep.is_some();
    }
}

impl Crew {
    pub fn empty() -> Crew {
        Crew { members: Vec::new(), board: Board::new(true), most_open: 1, poll: Arc::new(Reader::poll) }
    }

    /// Starts a thread for each reader that is not remote, and has it run on its CPU once.
    pub fn hire(readers: Vec<Reader>, machine: &Arc<dyn Machine>) -> Result<Crew> {
        let mut crew = Crew::empty();
        crew.most_open = machine.descriptor_limit().saturating_sub(SPARE_DESCRIPTORS).clamp(1, 1 << 20) as usize;
        crew.board = Board::new(readers.len() <= crew.most_open);
        for reader in readers {
            let (cpu, remote) = (reader.run.cpu, reader.remote.clone());
            let (order, has_order, thread) = Default::default();
            let post = Arc::new(Post { reader: Mutex::new(reader), order, has_order, remote, thread });
            let (own, board) = (post.clone(), crew.board.clone());
            let spawn = || thread::Builder::new().stack_size(STACK_BYTES).spawn(move || serve(&own, &board, cpu));
            let thread = (!post.remote.get()).then(spawn).transpose().map_err(Error::Thread)?;
            crew.members.push(Member { cpu, machine: machine.clone(), post, thread });
        }
        crew.run(Arc::new(Reader::pin))?;
        Ok(crew)
    }

    /// The CPUs that gave their threads no time.
    pub fn starved(&self) -> CpuSet {
        let starved = self.members.iter().filter(|member| member.post.remote.get() && member.thread.is_some());
        starved.map(|member| member.cpu).collect()
    }

    /// Runs `task` on every reader's own thread, all at once if their devices can all be open.
    pub fn run(&self, task: Task) -> Result<()> {
        self.run_on(task, |_| true)
    }

    /// Runs `task` on the threads of the readers that `is_chosen` picks.
    pub fn run_on(&self, task: Task, is_chosen: impl Fn(&Reader) -> bool) -> Result<()> {
        for wave in self.members.chunks(self.most_open) {
            wave.iter().filter(|member| is_chosen(&member.reader())).for_each(|member| self.send(&task, member));
            self.wait();
        }
        self.outcome()
    }

    /// Has the readers read ahead of a sample at `due`, and of one every `interval` from then.
    pub fn keep_time(&self, due: Instant, interval: Duration) {
        self.board.rhythm.set(due, interval);
    }

    /// Polls every reader, and wakes as few as it can. It takes what was read ahead after the time
    /// `oldest`, and the calling thread, which is on `here`, reads that CPU itself.
    pub fn poll(&self, here: Option<Cpu>, oldest: u64) -> Result<()> {
        if !self.board.keeps_open {
            return self.run(self.poll.clone());
        }
        self.board.rhythm.set_sampler(here);
        let mut local = None;
        for member in self.members.iter().filter(|member| !member.reader().take_read_ahead(oldest)) {
            if Some(member.cpu) == here {
                local = Some(member);
            } else {
                self.send(&self.poll, member);
            }
        }
        if let Some(member) = local.filter(|member| !member.reader().poll_in_passing()) {
            self.send(&self.poll, member);
        }
        self.wait();
        self.outcome()
    }

    fn send(&self, task: &Task, member: &Member) {
        if member.post.remote.get() {
            return self.board.perform(task, member.reader());
        }
        self.board.working.fetch_add(1, Ordering::AcqRel);
        member.post.has_order.store(true, Ordering::Release);
        member.give(Order::Run(task.clone(), thread::current()));
    }

    fn wait(&self) {
        let is_working = || self.members.iter().any(|member| member.post.has_order.load(Ordering::Acquire));
        let mut last_seen = Vec::new();
        while is_working() {
            let began = Instant::now();
            while is_working() && began.elapsed() < STARVATION_CHECK {
                thread::park_timeout(STARVATION_CHECK);
            }
            if is_working() {
                last_seen.resize(self.members.len(), None);
                let awaited = self.members.iter().zip(&mut last_seen);
                awaited
                    .filter(|(member, _)| member.post.has_order.load(Ordering::Acquire))
                    .for_each(|(member, last_seen)| member.fetch_if_starved(last_seen));
            }
        }
    }

    /// Passes on any panic, or else the lowest CPU's error.
    fn outcome(&self) -> Result<()> {
        let failures = std::mem::take(&mut *lock(&self.board.failures));
        let first = failures.into_iter().min_by_key(|(cpu, failure)| (failure.is_ok(), *cpu));
        first.map_or(Ok(()), |(_, failure)| Err(failure.unwrap_or_else(|panic| resume_unwind(panic))))
    }

    /// Each reader in turn, on the calling thread, for work that reaches no register.
    pub fn readers(&self) -> impl Iterator<Item = MutexGuard<'_, Reader>> {
        self.members.iter().map(Member::reader)
    }

    /// Runs `task` on each reader in turn, on the calling thread.
    pub fn each(&self, mut task: impl FnMut(&mut Reader) -> Result<()>) -> Result<()> {
        self.readers().try_for_each(|mut reader| {
            let outcome = task(&mut reader);
            if !self.board.keeps_open {
                reader.registers.close();
            }
            outcome
        })
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        for member in &self.members {
            // A thread needs a CPU to end on, and its own may be taken by now.
            if let Some(thread) = member.post.thread.get() {
                member.machine.fetch_thread(thread);
            }
            member.give(Order::Quit);
        }
        for thread in self.members.drain(..).filter_map(|member| member.thread) {
            // A task's panic has been passed on already.
            let _ = thread.join();
        }
    }
}
