//! Puts the terminal in raw mode and restores it. Writes do not block, so a stalled terminal cannot
//! delay the reading of counters.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::key::{Key, take_keys};

/// The alternate screen, no cursor and no wrapping; then the reverse.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[0m\x1b[2J";
/// How long a lone escape waits for the rest of a sequence.
const ESCAPE_DELAY: Duration = Duration::from_millis(50);
const RESTORE_TIMEOUT: Duration = Duration::from_millis(500);

/// Whether the screen can run: on a capable terminal, in the foreground.
pub fn is_available() -> bool {
    let is_foreground = tcgetpgrp(io::stdout()).map_or(true, |group| group == getpgrp());
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && is_foreground
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// The terminal's original settings. The panic hook shares them, to restore the terminal.
struct SavedTerminal {
    output: File,
    settings: libc::termios,
    needs_restore: AtomicBool,
}

impl SavedTerminal {
    /// Failures are ignored: they mean that the terminal is gone.
    fn restore(&self, unsent: &[u8]) {
        if !self.needs_restore.swap(false, Ordering::SeqCst) {
            return;
        }
        let (mut bytes, start) = ([unsent, LEAVE].concat(), Instant::now());
        while send(&self.output, &mut bytes).is_ok() && !bytes.is_empty() && start.elapsed() < RESTORE_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &Termios::from(self.settings));
    }
}

/// Writes as much of `bytes` as the terminal takes.
fn send(mut output: &File, bytes: &mut Vec<u8>) -> io::Result<()> {
    if !bytes.is_empty() {
        match output.write(bytes) {
            Ok(count) => drop(bytes.drain(..count)),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub struct Terminal {
    saved: Arc<SavedTerminal>,
    input: File,
    unread: Vec<u8>,
    last_input: Instant,
    unsent: Vec<u8>,
    shown: Buffer,
}

impl Terminal {
    pub fn open() -> io::Result<Terminal> {
        // Opened anew, since making stdout itself non-blocking would also change the shell's.
        let path = if tcgetpgrp(io::stdout()).is_ok() { "/dev/tty" } else { "/proc/self/fd/1" };
        let output = File::options().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
        let output = output.or_else(|_| io::stdout().as_fd().try_clone_to_owned().map(File::from))?;
        let saved = Arc::new(SavedTerminal {
            output,
            settings: tcgetattr(io::stdin())?.into(),
            needs_restore: AtomicBool::new(false),
        });

        // Restore the terminal before a panic's message, which would vanish with the alternate screen.
        let (for_hook, report) = (Arc::downgrade(&saved), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            if let Some(saved) = for_hook.upgrade() {
                saved.restore(&[]);
            }
            report(panic);
        }));
        let input = io::stdin().as_fd().try_clone_to_owned()?.into();
        let mut terminal = Terminal {
            saved,
            input,
            unread: Vec::new(),
            last_input: Instant::now(),
            unsent: Vec::new(),
            shown: Buffer::default(),
        };
        terminal.enter()?;
        Ok(terminal)
    }

    /// Enters raw mode and the alternate screen. The next frame is drawn in full.
    pub fn enter(&mut self) -> io::Result<()> {
        let mut raw = Termios::from(self.saved.settings);
        cfmakeraw(&mut raw);
        tcsetattr(&self.input, SetArg::TCSANOW, &raw)?;
        if !self.saved.needs_restore.swap(true, Ordering::SeqCst) {
            self.unsent.extend(ENTER);
        }
        self.shown = Buffer::default();
        Ok(())
    }

    /// Stops the job, as Ctrl-Z does, and returns when it is resumed.
    pub fn suspend(&mut self) -> io::Result<()> {
        self.saved.restore(&std::mem::take(&mut self.unsent));
        killpg(getpgrp(), Signal::SIGTSTP)?;
        self.enter()
    }

    /// The terminal's size, or 80 by 24 if it reports none, as a serial line does.
    pub fn area(&self) -> Rect {
        let size = ratatui::crossterm::terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
        size.map_or(Rect::new(0, 0, 80, 24), |size| Rect::new(0, 0, size.columns.min(1000), size.rows.min(1000)))
    }

    pub fn is_resized(&self) -> bool {
        self.area() != self.shown.area
    }

    /// Whether the last frame has been written completely.
    pub fn is_ready(&self) -> bool {
        self.unsent.is_empty()
    }

    pub fn show(&mut self, frame: Buffer) -> io::Result<()> {
        if frame.area != self.shown.area {
            self.unsent.extend(CLEAR);
            self.shown = Buffer::empty(frame.area);
        }
        CrosstermBackend::new(&mut self.unsent).draw(self.shown.diff(&frame).into_iter())?;
        self.shown = frame;
        Ok(())
    }

    /// Sends what it can, and waits up to `timeout` for keys. `None` means that the terminal is gone.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<Option<Vec<Key>>> {
        if !self.saved.needs_restore.load(Ordering::SeqCst) || send(&self.saved.output, &mut self.unsent).is_err() {
            return Ok(None);
        }
        let room = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        let mut watched =
            [PollFd::new(self.input.as_fd(), PollFlags::POLLIN), PollFd::new(self.saved.output.as_fd(), room)];
        match ppoll(&mut watched, Some(timeout.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        if watched[0].any() == Some(true) {
            let mut bytes = [0; 256];
            match self.input.read(&mut bytes) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Ok(0) | Err(_) => return Ok(None),
                Ok(count) => self.unread.extend(&bytes[..count]),
            }
            self.last_input = Instant::now();
        }
        Ok(Some(take_keys(&mut self.unread, self.last_input.elapsed() > ESCAPE_DELAY)))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.saved.restore(&self.unsent);
    }
}
