//! Regions and per-thread counters, on page faults.

use std::hint::black_box;

use pmu_core::{Meter, ThreadCounters, region};
use pmu_tests::{Record, Sandbox};

const ARGUMENT: &str = "--mark-regions";
const CROWD: &str = "--mark-regions-in-500-threads";
const PAGES: u64 = 64;

crate::trials! {
    Processes: regions_nest_and_survive_a_kill,
    Processes: a_command_without_markers_is_told_so,
    Processes: threads_beyond_the_limit_on_descriptors_are_counted_or_marked,
    Processes: a_closure_is_measured,
    Processes: more_events_than_a_region_holds_are_refused_before_the_command_runs,
}

fn more_events_than_a_region_holds_are_refused_before_the_command_runs() {
    let names = pmu_core::event::SOFTWARE.iter().map(|(names, ..)| format!("{0},{0}:u", names[0]));
    let sandbox = Sandbox::on_host();
    let line = format!("stat --regions -e {} -- touch ran", names.collect::<Vec<_>>().join(","));
    sandbox.run(&line).exits(125).says("at most 16 events");
    assert!(!sandbox.path().join("ran").exists());
}

/// Touches fresh pages: a block this large is mapped anew, and one this small has no huge page.
fn fault(pages: u64) {
    let mut memory = vec![0u8; 1 << 20];
    memory.iter_mut().step_by(4096).skip(1).take(pages as usize).for_each(|byte| *byte = 1);
    std::mem::forget(black_box(memory));
}

/// Is the measured command, if it was started as that.
pub fn run_if_asked() {
    if std::env::args().nth(1).as_deref() == Some(CROWD) {
        let all_are_inside = std::sync::Barrier::new(500);
        let work = || {
            let _region = region("work");
            all_are_inside.wait();
        };
        std::thread::scope(|scope| (0..500).for_each(|_| drop(scope.spawn(work))));
        std::process::exit(0);
    }
    if std::env::args().nth(1).as_deref() != Some(ARGUMENT) {
        return;
    }
    let work = || {
        let _outer = region("outer");
        for pages in [PAGES, PAGES, 3 * PAGES] {
            let _inner = region("inner");
            fault(pages);
        }
    };
    std::thread::spawn(work).join().unwrap();
    work();
    region::end(b"never begun");
    region::begin(b"never ended");
    nix::sys::signal::raise(nix::sys::signal::SIGKILL).unwrap();
}

fn regions_nest_and_survive_a_kill() {
    let sandbox = Sandbox::on_host();
    let program = std::env::current_exe().unwrap();
    let options = "stat --regions -e page-faults:u --format csv -o out.csv --".split(' ');
    let output = sandbox.run_words(&options.chain([program.to_str().unwrap(), ARGUMENT]).collect::<Vec<_>>());
    output.exits(137).says("not the innermost").says("never ended");
    let rows: Vec<Record> =
        csv::Reader::from_path(sandbox.path().join("out.csv")).unwrap().deserialize().map(Result::unwrap).collect();
    let find = |region: &str, event: &str, statistic: &str| {
        let row = rows
            .iter()
            .find(|row| [&row["region"], &row["event"], &row["statistic"]] == [region, event, statistic])
            .unwrap();
        (row["value"].parse::<u64>().unwrap(), row["state"].clone())
    };
    assert_eq!([find("outer", "calls", "total").0, find("outer/inner", "calls", "total").0], [2, 6]);
    for (statistic, pages, state) in
        [("total", 10 * PAGES, "ok"), ("min", PAGES, "ok"), ("median", PAGES, "estimate"), ("max", 3 * PAGES, "ok")]
    {
        let (value, found_state) = find("outer/inner", "page-faults:u", statistic);
        assert!(
            (pages..pages + pages / 5).contains(&value) && found_state == state,
            "{statistic}: {value} {found_state}"
        );
    }
}

fn a_command_without_markers_is_told_so() {
    Sandbox::on_host().run("stat --regions -e page-faults:u -- true").exits(0).says("marked no region");
}

fn a_closure_is_measured() {
    let mut counters = ThreadCounters::open(["page-faults:u"]).unwrap();
    let overhead = counters.overhead().unwrap();
    let map_and_touch = || {
        // Larger than any block that the allocator keeps for reuse.
        let mut memory = vec![0u8; 64 << 20];
        memory.iter_mut().step_by(4 << 20).for_each(|byte| *byte = 1);
        black_box(memory).len()
    };
    let (length, counts) = counters.measure(map_and_touch).unwrap();
    assert_eq!((length, overhead.get(0)), (64 << 20, Some(0)));
    assert!((16..24).contains(&counts.less(&overhead).get(0).unwrap()));
}

fn threads_beyond_the_limit_on_descriptors_are_counted_or_marked() {
    let sandbox = Sandbox::on_host();
    let run = |limit: &str| {
        let script = format!("ulimit {limit}; exec \"$0\" {CROWD}");
        let program = std::env::current_exe().unwrap();
        super::report::Report::of(
            &sandbox,
            "--regions -e page-faults:u",
            &["sh", "-c", &script, program.to_str().unwrap()],
        )
    };
    let soft = run("-Sn 256");
    assert_eq!((soft.sum("calls"), soft.column("calls", "state")), (500.0, vec!["ok"]));
    let hard = run("-n 256");
    assert!(hard.sum("calls") < 500.0);
    assert_eq!(hard.column("calls", "state"), ["at-least"]);
    hard.output.says("ulimit -n");
}
