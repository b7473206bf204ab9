//! Prints a metric group for a command: `cargo run --example metrics -- tlb sort big.txt`.

use pmu_core::{Grouping, Measurement, Target};

fn main() -> pmu_core::Result<()> {
    let (group, command) = (std::env::args().nth(1).unwrap_or_default(), std::env::args_os().skip(2));
    let run = Measurement::new(Target::command(command))?.group(&group)?.run()?;
    run.notices().iter().for_each(|notice| eprintln!("{notice}"));
    for (_, column, value) in run.report(Grouping::All).values() {
        println!("{}: {value} {}", column.name(), column.unit());
    }
    Ok(())
}
