//! The file for node_exporter.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use nix::sys::signal::Signal;
use pmu_tests::{Sandbox, eventually};

use crate::page::Page;
use crate::server::Server;

#[test]
fn it_is_always_whole_and_readable_and_goes_at_the_end() {
    let sandbox = Sandbox::simulating("xeon-e5440,cpus=2");
    let folder = sandbox.path().join("collector");
    fs::create_dir(&folder).unwrap();
    let file = folder.join("a.prom");
    fs::write(&file, "left by a killed run").unwrap();
    let server = Server::start(&sandbox, "cycles -I 5ms --textfile collector/a.prom", "writing");
    let read = || Page::parse(&fs::read_to_string(&file).unwrap());
    let first = read();
    eventually(|| {
        let page = read();
        page.follows(&first);
        assert_eq!(page.one("pmuctl_build_info"), 1.0, "the last series is there");
        (page.one("pmuctl_event_seconds_total cpu=0 state=ok") > 0.5).then_some(())
    });
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o644);
    assert!(!server.stop(Signal::SIGTERM).exits(0).stderr.contains("listening"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_passing_failure_is_reported_once_and_outlived() {
    let sandbox = Sandbox::simulating("xeon-e5440,cpus=1");
    let file = sandbox.path().join("a.prom");
    let mut server = Server::start(&sandbox, "cycles -I 20ms --textfile a.prom", "writing");
    eventually(|| fs::remove_file(&file).and_then(|()| fs::create_dir(&file)).ok());
    server.says("cannot write a.prom");
    fs::remove_dir(&file).unwrap();
    eventually(|| file.is_file().then_some(()));
    assert_eq!(server.stop(Signal::SIGTERM).exits(0).stderr, "");
}

#[test]
fn a_name_that_cannot_be_meant_is_refused_and_left_alone() {
    let sandbox = Sandbox::simulating("xeon-e5440");
    fs::write(sandbox.path().join("notes.txt"), "kept").unwrap();
    symlink("notes.txt", sandbox.path().join("link.prom")).unwrap();
    for (name, words) in [("notes.txt", "end in .prom"), ("link.prom", "plain file"), ("no/a.prom", "No such")] {
        sandbox.run(&format!("serve --textfile {name}")).exits(2).says(words);
    }
    assert_eq!(fs::read_to_string(sandbox.path().join("link.prom")).unwrap(), "kept");
}
