//! `pmuctl completions`, which prints a shell's script, and `pmuctl complete`, which the scripts call.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use anyhow::Result;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, ValueHint};
use clap_complete::engine::{ArgValueCompleter, CompletionCandidate, complete};
use pmu_sim::Model;
use pmu_view::screen::Choice;

use crate::args::{Cli, Common, Shell};
use crate::choices;
use crate::host::Host;
use crate::output::Sink;
use crate::output::text::printable;
use crate::parse::command_first;

pub fn script(common: &Common, shell: Shell) -> Result<()> {
    Sink::open(common)?.write(match shell {
        Shell::Bash => include_bytes!("../../completions/pmuctl.bash"),
        Shell::Zsh => include_bytes!("../../completions/pmuctl.zsh"),
        Shell::Fish => include_bytes!("../../completions/pmuctl.fish"),
    })
}

/// The kind of name that an option takes.
#[derive(Clone, Copy)]
enum ValueKind {
    Events,
    Groups,
    Machines,
    Models,
}

impl ValueKind {
    fn of(command: &str, option: &Arg) -> Option<ValueKind> {
        match (command, option.get_id().as_str()) {
            (_, "events" | "bare_events") | ("explain", "event") => Some(ValueKind::Events),
            (_, "groups" | "group") => Some(ValueKind::Groups),
            (_, "simulate") => Some(ValueKind::Machines),
            (_, "model") => Some(ValueKind::Models),
            _ => None,
        }
    }

    fn list(self, common: &Common) -> Result<Vec<Choice>> {
        let choice = |name: &str, description: &str| Choice { name: name.into(), description: description.into() };
        let machines = || Model::all().iter().map(|model| choice(model.name(), "A simulated machine"));
        Ok(match self {
            ValueKind::Events => choices::events(&Host::open(common)?),
            ValueKind::Groups => {
                let host = Host::open(common)?;
                let describe = |name: &String| Some(choice(name, &host.common.config().group(name).ok()?.description));
                choices::groups(&host).iter().filter_map(describe).collect()
            }
            ValueKind::Machines => machines().collect(),
            ValueKind::Models => {
                let catalog = common.config().catalog(&|_, _| true)?;
                let tables = catalog.tables().map(|table| choice(table.name(), table.title()));
                tables.chain(machines().filter(|machine| catalog.table(&machine.name).is_none())).collect()
            }
        })
    }

    /// The completions of the last name in the comma-separated list `word`, ignoring case.
    fn candidates(self, common: &Common, word: &str) -> Vec<CompletionCandidate> {
        let (earlier, prefix) = word.split_at(word.rfind(',').map_or(0, |comma| comma + 1));
        if !earlier.is_empty() && matches!(self, ValueKind::Machines | ValueKind::Models) {
            return Vec::new();
        }
        let fits =
            |choice: &Choice| choice.name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
        let candidate = |Choice { name, description }| {
            CompletionCandidate::new(format!("{earlier}{name}")).help(Some(description.into()))
        };
        self.list(common).unwrap_or_default().into_iter().filter(fits).map(candidate).collect()
    }
}

/// The common options in the words before the last. They select the machine whose events are offered.
fn common_options(words: &[OsString]) -> Option<Common> {
    let parse = |count| Cli::command().ignore_errors(true).try_get_matches_from(&words[..count]).ok();
    let read = |matches: ArgMatches| Common::from_arg_matches(&matches).ok();
    // Try shorter lines too, since the line may end in an option that still lacks its value.
    (1..words.len()).rev().find_map(|count| parse(count).and_then(read))
}

/// Prints the completions of the last of `words`, each with a tab and its description.
pub fn run(common: &Common, words: &[OsString]) -> Result<()> {
    let Some((word, finished)) = words.split_last() else { return Ok(()) };
    let words = [command_first(finished.to_vec()), vec![word.clone()]].concat();
    let Some(typed) = common_options(&words).map(Arc::new) else { return Ok(()) };
    let add_completers = |command: clap::Command| {
        let name = command.get_name().to_owned();
        command.mut_args(|option| match (ValueKind::of(&name, &option), typed.clone()) {
            (Some(kind), typed) => {
                option.add(ArgValueCompleter::new(move |word: &OsStr| kind.candidates(&typed, &word.to_string_lossy())))
            }
            // Offer no paths: the shell's own file completion does that.
            _ if option.get_value_hint() == ValueHint::AnyPath => option.value_hint(ValueHint::Other),
            _ => option,
        })
    };
    let mut cli = Cli::command();
    cli.build();
    let mut cli =
        add_completers(cli).mut_subcommands(|command| add_completers(command).mut_subcommands(add_completers));

    let is_option = |word: &OsStr| word.as_encoded_bytes().starts_with(b"-");
    let last = words.len() - 1;
    let mut lines = String::new();
    for found in complete(&mut cli, words, last, None).unwrap_or_default() {
        if is_option(found.get_value()) == is_option(word) {
            let help = found.get_help().map(ToString::to_string).unwrap_or_default();
            lines += &format!("{}\t{}\n", printable(&found.get_value().to_string_lossy()), printable(&help));
        }
    }
    Sink::open(common)?.write(lines.as_bytes())
}
