//! Runs the binary with a home folder and simulated machines of its own.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::Output;

/// The binary: `$PMUCTL_BINARY`, or else the one that cargo built for the tests of `pmu-cli`.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        // Under nohup, pmuctl would inherit a deaf ear for the SIGHUP that tests send. A handler is not inherited.
        if pmu_core::sys::is_ignored(Signal::SIGHUP) {
            signal_hook::flag::register(Signal::SIGHUP as i32, Arc::default()).expect("SIGHUP can be caught");
        }
        let path = ["PMUCTL_BINARY", "CARGO_BIN_EXE_pmuctl"].into_iter().find_map(std::env::var_os);
        let path = path.expect("set PMUCTL_BINARY, or run `cargo test -p pmu-cli` with cargo 1.94 or later");
        // Each command runs in its sandbox's folder.
        std::path::absolute(path).expect("the binary has a path")
    });
    &BINARY
}

/// A place to run pmuctl where nothing that it stores meets another test's.
pub struct Sandbox {
    folder: TempDir,
    options: Vec<String>,
}

impl Sandbox {
    /// Every command runs on this machine, unless it says otherwise.
    pub fn on_host() -> Sandbox {
        Sandbox { folder: TempDir::new().expect("a temporary folder"), options: Vec::new() }
    }

    /// Every command gets `--simulate machine`.
    pub fn simulating(machine: &str) -> Sandbox {
        Sandbox { options: vec!["--simulate".to_owned(), machine.to_owned()], ..Sandbox::on_host() }
    }

    /// The working and home folder.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Where the simulated machines keep their state.
    pub fn simulator_folder(&self) -> PathBuf {
        self.path().join("simulator")
    }

    /// The command with these arguments, not yet started.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(&self.options).args(arguments).current_dir(self.path()).stdin(Stdio::null());
        command.env("HOME", self.path()).env("PMUCTL_SIM_DIR", self.simulator_folder());
        for variable in ["XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "SUDO_USER", "PMUCTL_LOG"] {
            command.env_remove(variable);
        }
        command
    }

    /// Runs a line of arguments that are separated by spaces.
    pub fn run(&self, line: &str) -> Output {
        self.run_words(&line.split_whitespace().collect::<Vec<_>>())
    }

    /// Runs these arguments.
    pub fn run_words(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().expect("pmuctl starts").into()
    }
}
