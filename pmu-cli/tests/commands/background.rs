//! A `watch` that runs beside the test, and the simulated registers under it.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pmu_core::cpu::Cpu;
use pmu_sim::Simulator;
use pmu_tests::Sandbox;
use serde_json::Value;

/// The machines of the first families, and one of each later register layout.
pub const FOUNDING: [&str; 8] =
    ["xeon-e5440", "pentium-m", "core-duo", "opteron-k8", "opteron-10h", "skylake", "zen3", "zen4"];

/// The control registers of the sandbox's machine.
pub fn registers(sandbox: &Sandbox, machine: &str) -> Vec<(Cpu, u32, u64)> {
    Simulator::open_in(machine, &sandbox.simulator_folder()).unwrap().dump()
}

pub struct BackgroundWatch {
    child: Child,
    rows: Option<BufReader<ChildStdout>>,
}

impl BackgroundWatch {
    /// Starts `line`, and returns once it has printed a row.
    pub fn start(sandbox: &Sandbox, line: &str) -> BackgroundWatch {
        let words: Vec<_> = line.split(' ').chain(["-I", "20ms", "--format", "json"]).collect();
        let mut child = sandbox.command(&words).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut watcher = BackgroundWatch { rows: child.stdout.take().map(BufReader::new), child };
        watcher.row();
        watcher
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn row(&mut self) -> Value {
        let mut line = String::new();
        self.rows.as_mut().unwrap().read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the watcher prints a row")
    }

    /// Sends `signal`, and returns the exit status and the rows that were still unread.
    pub fn end(mut self, signal: Signal) -> (ExitStatus, Vec<Value>) {
        kill(self.pid(), signal).unwrap();
        let mut rest = String::new();
        self.rows.take().unwrap().read_to_string(&mut rest).unwrap();
        (self.child.wait().unwrap(), rest.lines().flat_map(serde_json::from_str).collect())
    }

    /// Stops reading, as `head` does.
    pub fn close_pipe(mut self) -> ExitStatus {
        self.rows = None;
        self.child.wait().unwrap()
    }
}

impl Drop for BackgroundWatch {
    fn drop(&mut self) {
        // It has ended already, unless the test failed.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
