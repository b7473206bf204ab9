//! A running `pmuctl serve`, and a client for it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStderr, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pmu_sim::Simulator;
use pmu_tests::{Output, Sandbox, TIMEOUT, eventually};

use crate::page::Page;

/// A sandbox, and the registers that its commands see.
pub fn machine(spec: &str) -> (Sandbox, Simulator) {
    let sandbox = Sandbox::simulating(spec);
    let simulator = Simulator::open_in(spec, &sandbox.simulator_folder()).unwrap();
    (sandbox, simulator)
}

pub fn connect(address: SocketAddr) -> TcpStream {
    assert!(address.ip().is_loopback());
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    pub fn read(mut stream: &TcpStream) -> Reply {
        let mut text = String::new();
        // A reset may follow a refusal. What came before it still counts.
        let ending = stream.read_to_string(&mut text);
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{text:?}, then {ending:?}"));
        Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    pub fn to(address: SocketAddr, request: &str) -> Reply {
        let mut stream = connect(address);
        stream.write_all(request.as_bytes()).unwrap();
        Reply::read(&stream)
    }
}

pub struct Server {
    child: Child,
    stderr: BufReader<ChildStderr>,
    /// What followed the words that it was awaited with.
    announced: String,
}

impl Server {
    /// Serves on a free port, sampling every 50 ms.
    pub fn listening(sandbox: &Sandbox, arguments: &str) -> Server {
        Server::start(sandbox, &format!("--listen 127.0.0.1:0 -I 50ms {arguments}"), "listening on http://")
    }

    /// Starts it, and waits until it says `words`.
    pub fn start(sandbox: &Sandbox, arguments: &str, words: &str) -> Server {
        let mut command = sandbox.command(&["serve"]);
        let mut child = command.args(arguments.split_whitespace()).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut server = Server { child, stderr, announced: String::new() };
        server.announced = server.says(words);
        server
    }

    /// Waits for `words` on stderr, and returns the rest of their line.
    pub fn says(&mut self, words: &str) -> String {
        let mut said = String::new();
        while !said.contains(words) {
            assert!(self.stderr.read_line(&mut said).unwrap() > 0, "it ended without {words:?}:\n{said}");
        }
        said.split_once(words).unwrap().1.trim().to_owned()
    }

    pub fn address(&self) -> SocketAddr {
        self.announced.strip_suffix("/metrics").unwrap().parse().unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn sampler(&self) -> Pid {
        let parent = format!("\nPPid:\t{}\n", self.pid());
        let is_child =
            |pid: &i32| fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| it.contains(&parent));
        let mut pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Pid::from_raw(pids.find(is_child).expect("a sampler"))
    }

    pub fn text(&self) -> String {
        let reply = Reply::to(self.address(), "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n");
        assert_eq!(reply.status, 200);
        assert!(reply.head.contains(&format!("Content-Length: {}\r\n", reply.body.len())));
        reply.body
    }

    pub fn scrape(&self) -> Page {
        Page::parse(&self.text())
    }

    /// Scrapes until a page `is_awaited`. No counter may fall or vanish on the way.
    #[track_caller]
    pub fn scrape_until(&self, is_awaited: impl Fn(&Page) -> bool) -> Page {
        let mut last = self.scrape();
        eventually(|| {
            let page = self.scrape();
            page.follows(&last);
            last = page;
            is_awaited(&last).then_some(())
        });
        last
    }

    pub fn stop(self, signal: Signal) -> Output {
        kill(self.pid(), signal).unwrap();
        self.wait()
    }

    /// Waits until both processes have ended.
    pub fn wait(mut self) -> Output {
        let status = eventually(|| self.child.try_wait().unwrap()).code();
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        Output { status, stdout: String::new(), stderr }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().expect("the test may signal its server");
        let _ = self.child.wait();
        // The sampler ends by itself, and must do so before its folder goes.
        let _ = self.stderr.read_to_end(&mut Vec::new());
    }
}
