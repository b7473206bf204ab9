//! What the two processes hold, as the kernel reports it.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use nix::sys::signal::Signal;
use nix::unistd::{Pid, geteuid};
use pmu_tests::Sandbox;

use crate::server::{Server, machine};

/// From `linux/capability.h`: DAC_READ_SEARCH and SYS_RAWIO.
const FOR_SAMPLING: u64 = 1 << 2 | 1 << 17;

/// A line of `status` for each thread, the main one first.
fn of_threads(pid: Pid, key: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let statuses = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
    let value = |status: String| status.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()));
    statuses.map(|status| value(status).unwrap()).collect()
}

fn capabilities(pid: Pid) -> Vec<u64> {
    of_threads(pid, "CapPrm:").iter().map(|set| u64::from_str_radix(set, 16).unwrap()).collect()
}

#[test]
fn no_thread_that_listens_is_root_or_has_a_capability() {
    let sandbox = Sandbox::simulating("xeon-e5440,cpus=2");
    let server = Server::listening(&sandbox, "cycles");
    assert!(capabilities(server.pid()).len() > 1 && capabilities(server.pid()).iter().all(|&set| set == 0));
    assert!(of_threads(server.pid(), "Uid:").iter().all(|ids| ids.split('\t').all(|id| id != "0")));

    let sampler = capabilities(server.sampler());
    assert!(sampler.len() > 2 && sampler.iter().all(|set| set & !FOR_SAMPLING == 0));
    for pid in [server.pid(), server.sampler()] {
        assert!(of_threads(pid, "NoNewPrivs:").iter().all(|flag| flag == "1"));
    }
}

#[test]
#[ignore = "needs root"]
fn root_becomes_the_named_user_or_the_owner_of_the_textfiles_folder() {
    assert!(geteuid().is_root());
    let (sandbox, simulator) = machine("xeon-e5440,cpus=2");
    let server = Server::listening(&sandbox, "cycles --user 4321");
    assert!(of_threads(server.pid(), "Uid:").iter().all(|ids| ids == "4321\t4321\t4321\t4321"));
    assert!(of_threads(server.pid(), "Gid:").iter().all(|ids| ids.split('\t').all(|id| id != "0")));
    assert!(of_threads(server.pid(), "Groups:").iter().all(String::is_empty));
    server.stop(Signal::SIGTERM).exits(0);

    let folder = sandbox.path().join("collector");
    fs::create_dir(&folder).unwrap();
    let before = simulator.dump();
    sandbox.run("serve --listen 127.0.0.1:0 --textfile collector/a.prom").exits(1).says("--user");
    assert_eq!(simulator.dump(), before);

    chown(&folder, Some(4321), None).unwrap();
    let server = Server::listening(&sandbox, "cycles --textfile collector/a.prom");
    assert_eq!(fs::metadata(folder.join("a.prom")).unwrap().uid(), 4321);
    assert!(server.scrape().one("pmuctl_events_total cpu=0") > 0.0);
}
