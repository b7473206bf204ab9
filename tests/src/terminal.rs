//! Runs a command on a real pseudo-terminal, and shows what a user would see.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Instant;

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{FlowArg, Termios, tcflow, tcgetattr};
use nix::unistd::Pid;
use rustix::termios::{Winsize, tcsetwinsize};

use crate::TIMEOUT;

/// A terminal with one command on it, which is killed when this is dropped.
pub struct Terminal {
    /// Absent after a hang-up.
    master: Option<File>,
    slave: File,
    settings: Termios,
    child: Child,
    parser: vt100::Parser,
    /// Every byte that the command has written.
    pub bytes: Vec<u8>,
}

impl Terminal {
    /// Starts `command` with a colour UTF-8 terminal as its controlling one, unless it sets otherwise.
    pub fn start(command: &Command, columns: u16, rows: u16) -> Terminal {
        // Not `openpty`, whose descriptors would leak into the children of other tests.
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).expect("a pseudo-terminal");
        grantpt(&master).and_then(|()| unlockpt(&master)).expect("it unlocks");
        let path = ptsname_r(&master).expect("it has a name");
        let slave =
            File::options().read(true).write(true).custom_flags(nix::libc::O_NOCTTY).open(path).expect("it opens");
        set_size(&slave, columns, rows);
        let settings = tcgetattr(&slave).expect("it has settings");

        let mut leader = Command::new("setsid");
        leader.arg("--ctty").arg(command.get_program()).args(command.get_args());
        leader.env("TERM", "xterm-256color").env("LC_ALL", "C.UTF-8").env_remove("NO_COLOR");
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => leader.env(name, value),
                None => leader.env_remove(name),
            };
        }
        leader.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        let stream = || slave.try_clone().expect("a descriptor");
        let child = leader.stdin(stream()).stdout(stream()).stderr(stream()).spawn().expect("setsid starts");
        let master = Some(OwnedFd::from(master).into());
        Terminal { master, slave, settings, child, parser: vt100::Parser::new(rows, columns, 0), bytes: Vec::new() }
    }

    /// Takes in what has been written. Returns whether there was anything.
    fn pump(&mut self) -> bool {
        let mut watched: Vec<_> =
            self.master.iter().map(|master| PollFd::new(master.as_fd(), PollFlags::POLLIN)).collect();
        if poll(&mut watched, 10_u8) != Ok(1) {
            return false;
        }
        let mut bytes = [0; 1 << 16];
        let count = self.master.as_ref().and_then(|mut master| master.read(&mut bytes).ok()).unwrap_or(0);
        self.parser.process(&bytes[..count]);
        self.bytes.extend(&bytes[..count]);
        count > 0
    }

    /// What is shown.
    pub fn screen(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    /// What is shown, as lines of text.
    pub fn text(&self) -> String {
        self.screen().rows(0, self.screen().size().1).map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    /// Waits until the text `is_right`, and returns it.
    #[track_caller]
    pub fn until(&mut self, is_right: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            // A frame comes in pieces, so only a quiet screen is judged.
            if !self.pump() && is_right(&self.text()) {
                return self.text();
            }
            assert!(start.elapsed() < TIMEOUT, "the screen stays at:\n{}", self.text());
        }
    }

    /// Waits until `words` are shown, and returns the text.
    #[track_caller]
    pub fn shows(&mut self, words: &str) -> String {
        self.until(|text| text.contains(words))
    }

    /// Types `keys`.
    pub fn press(&mut self, keys: &str) -> &mut Terminal {
        self.master.as_ref().expect("no hang-up").write_all(keys.as_bytes()).expect("the terminal takes keys");
        self
    }

    /// Changes the window's size.
    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Terminal {
        self.parser.screen_mut().set_size(rows, columns);
        set_size(&self.slave, columns, rows);
        self
    }

    /// Signals the command.
    pub fn signal(&mut self, signal: Signal) -> &mut Terminal {
        kill(Pid::from_raw(self.child.id() as i32), signal).expect("the command runs");
        self
    }

    /// Takes no more output, like a connection that has stalled.
    pub fn stall(&mut self) -> &mut Terminal {
        tcflow(&self.slave, FlowArg::TCOOFF).expect("output stops");
        self
    }

    /// Closes the window.
    pub fn hang_up(&mut self) -> &mut Terminal {
        self.master = None;
        self
    }

    /// Waits for the command's end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let start = Instant::now();
        loop {
            let status = self.child.try_wait().expect("the command is ours");
            if let (false, Some(status)) = (self.pump(), status) {
                return status;
            }
            assert!(start.elapsed() < TIMEOUT, "the command goes on, showing:\n{}", self.text());
        }
    }

    /// Whether the settings, the screen and the cursor are as a shell needs them.
    pub fn is_restored(&self) -> bool {
        let settings = self.master.as_ref().and_then(|master| tcgetattr(master).ok());
        settings.as_ref() == Some(&self.settings) && !self.screen().alternate_screen() && !self.screen().hide_cursor()
    }
}

fn set_size(terminal: &File, columns: u16, rows: u16) {
    tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
        .expect("the size is set");
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
