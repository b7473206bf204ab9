//! However it ends, or fails to start, the registers are put back.

use std::net::TcpListener;

use nix::sys::signal::{Signal, kill};
use pmu_tests::{Sandbox, eventually};

use crate::server::{Server, connect, machine};

#[test]
fn a_signal_restores_the_registers_and_the_watchdog_whoever_is_connected() {
    let (sandbox, simulator) = machine("xeon-e5440,cpus=2,watchdog");
    let before = simulator.dump();
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGKILL] {
        let server = Server::listening(&sandbox, "--stop-watchdog l1d-misses -I 1h");
        let _client = connect(server.address());
        assert_ne!(simulator.dump(), before);
        let ending = server.stop(signal);
        assert_eq!((ending.status, ending.stderr.as_str()), ((signal != Signal::SIGKILL).then_some(0), ""));
        assert_eq!(simulator.dump(), before, "after {signal}");
    }
}

#[test]
fn the_server_ends_with_its_sampler() {
    let (sandbox, simulator) = machine("xeon-e5440,cpus=2");
    let before = simulator.dump();
    let end_sampler = |signal| {
        let server = Server::listening(&sandbox, "l1d-misses");
        kill(server.sampler(), signal).unwrap();
        server.wait()
    };
    end_sampler(Signal::SIGTERM).exits(0);
    assert_eq!(simulator.dump(), before);
    end_sampler(Signal::SIGKILL).exits(1).says("pmuctl clear");
    sandbox.run("clear").exits(0);
    assert_eq!(simulator.dump(), before);
}

#[test]
fn a_failure_to_start_has_its_usual_status_and_one_message() {
    let cases = [
        ("xeon-e5440", "no-such-event", 2, "no-such-event"),
        ("xeon-e5440", "--user no-such-user", 2, "no user"),
        ("xeon-e5440", "-o page", 2, "--textfile"),
        ("xeon-e5440,no-driver", "cycles", 3, "modprobe"),
        ("xeon-e5440,pmu=faults", "cycles", 4, "no working PMU"),
    ];
    for (spec, arguments, status, words) in cases {
        let output = Sandbox::simulating(spec).run(&format!("serve --listen 127.0.0.1:0 {arguments}"));
        let output = output.exits(status).says(words);
        assert_eq!(output.stderr.matches("pmuctl: ").count(), 1, "{}", output.stderr);
    }
}

#[test]
fn a_port_in_use_is_found_before_anything_is_programmed() {
    let sandbox = Sandbox::simulating("xeon-e5440");
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.run(&format!("serve --listen {}", holder.local_addr().unwrap())).exits(1).says("--listen");
    assert!(!sandbox.simulator_folder().exists());
}

#[test]
fn the_sampler_restores_while_nobody_takes_its_pages() {
    let (sandbox, simulator) = machine("xeon-e5440,cpus=256");
    let before = simulator.dump();
    let server = Server::listening(&sandbox, "l1d-misses,cycles,instructions,branches -I 1ms");
    let sampler = server.sampler();
    kill(server.pid(), Signal::SIGSTOP).unwrap();
    // A page or two fill the socket. On a slow machine the signal comes first, which must work too.
    std::thread::sleep(std::time::Duration::from_secs(2));
    kill(sampler, Signal::SIGTERM).unwrap();
    eventually(|| (simulator.dump() == before).then_some(()));
    kill(server.pid(), Signal::SIGCONT).unwrap();
    server.wait().exits(0);
}
