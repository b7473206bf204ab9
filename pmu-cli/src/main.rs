//! The `pmuctl` command.

mod args;
mod choices;
mod commands;
mod failure;
mod folders;
mod hints;
mod host;
mod input;
mod launch;
mod live;
mod output;
mod pacer;
mod parse;
mod placement;
mod signals;

use std::ffi::OsString;
use std::process::ExitCode;

use args::{Command, Record, Stat};

/// pmuctl's own failure while it measures a command, whose statuses it otherwise passes on.
const OWN_FAILURE: u8 = 125;
const BAD_USAGE: u8 = 2;

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    if words.iter().take_while(|word| *word != "--").any(|word| word == "program" || word == "read") {
        placement::step_aside();
    }
    if cfg!(target_feature = "crt-static") {
        pmu_core::sys::keep_user_look_ups_local();
    }
    let logging = env_logger::Env::new().filter_or("PMUCTL_LOG", "warn");
    env_logger::Builder::from_env(logging).format_timestamp(None).format_target(false).init();

    let words = parse::command_first(words);
    let cli = match parse::parse(&words) {
        Ok(cli) => cli,
        Err(error) => {
            // There is nowhere to report that the report failed.
            let _ = error.print();
            let has_command = words.get(1).is_some_and(|word| word == "stat" || word == "record")
                && words[..words.len() - 1].iter().any(|word| word == "--");
            return ExitCode::from(match (error.use_stderr(), has_command) {
                (false, _) => 0,
                (true, true) => OWN_FAILURE,
                (true, false) => BAD_USAGE,
            });
        }
    };
    let has_command = matches!(&cli.command, Command::Stat(Stat { command, .. }) | Command::Record(Record { command, .. }) if !command.is_empty());
    if !has_command && !matches!(cli.command, Command::Calibrate) {
        placement::spare_tickless_cpus();
    }
    ExitCode::from(match commands::run(&cli) {
        Ok(status) => status,
        Err(error) if failure::is_closed_pipe(&error) => 0,
        Err(error) => {
            output::note(hints::error(&error));
            match error.downcast_ref::<launch::CannotRun>() {
                Some(failure) => failure.status(),
                None if has_command => OWN_FAILURE,
                None => failure::status(&error),
            }
        }
    })
}
