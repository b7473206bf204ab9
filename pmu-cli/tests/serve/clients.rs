//! Requests of every kind, and the limits on them.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use pmu_tests::{Sandbox, eventually};

use crate::server::{Reply, Server, connect};

const MACHINE: &str = "xeon-e5440,cpus=1";

#[test]
fn each_request_gets_its_status() {
    let sandbox = Sandbox::simulating(MACHINE);
    let server = Server::listening(&sandbox, "cycles");
    let padded = |bytes: usize| format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(bytes - 30));
    let cases = [
        ("GET /metrics?name=x HTTP/1.0\r\n\r\n".to_owned(), 200),
        ("GET / HTTP/1.1\r\n\r\n".to_owned(), 200),
        ("GET /metric HTTP/1.1\r\n\r\n".to_owned(), 404),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi".to_owned(), 405),
        ("hello\r\n\r\n".to_owned(), 400),
        (padded(8192), 200),
        (padded(8193), 431),
        (padded(30_000), 431),
        (format!("GET /metrics HTTP/1.1\r\n{}\r\n", "X: x\r\n".repeat(65)), 431),
    ];
    for (request, status) in cases {
        assert_eq!(Reply::to(server.address(), &request).status, status, "{request:.60}");
    }
    let head = Reply::to(server.address(), "HEAD /metrics HTTP/1.1\r\n\r\n");
    assert!(head.status == 200 && head.body.is_empty() && head.head.contains("text/plain; version=0.0.4"));

    let mut unfinished = connect(server.address());
    unfinished.write_all(b"GET /met").unwrap();
    unfinished.shutdown(Shutdown::Write).unwrap();
    assert_eq!(Reply::read(&unfinished).status, 400);
}

#[test]
fn a_client_that_trickles_is_timed_out_and_holds_nobody_up() {
    let sandbox = Sandbox::simulating(MACHINE);
    let server = Server::listening(&sandbox, "cycles");
    let mut slow = connect(server.address());
    slow.write_all(b"GET /").unwrap();
    slow.set_nonblocking(true).unwrap();
    eventually(|| {
        assert!(server.scrape().one("pmuctl_events_total") > 0.0);
        slow.peek(&mut [0]).is_ok().then_some(()).or_else(|| slow.write_all(b"x").err().map(drop))
    });
    slow.set_nonblocking(false).unwrap();
    assert_eq!(Reply::read(&slow).status, 408);
}

#[test]
fn connections_past_the_cap_are_turned_away_until_the_silent_ones_time_out() {
    let sandbox = Sandbox::simulating(MACHINE);
    let server = Server::listening(&sandbox, "cycles");
    let silent: Vec<TcpStream> = (0..35).map(|_| connect(server.address())).collect();
    let statuses: Vec<u16> = silent.iter().map(|stream| Reply::read(stream).status).collect();
    assert_eq!(statuses, [[408; 32].as_slice(), &[503; 3]].concat());
    eventually(|| (Reply::to(server.address(), "GET /metrics HTTP/1.1\r\n\r\n").status == 200).then_some(()));
}
