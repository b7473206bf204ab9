//! From the words of the command line to [`Cli`].

use std::ffi::OsString;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::args::{CallGraph, Cli, Command, Common};

/// Parses words whose command stands first.
pub fn parse(words: &[OsString]) -> Result<Cli, clap::Error> {
    let cli = parse_one_command(words).map_or_else(|| Cli::try_parse_from(words), Ok)?;
    with_mode_joined(&cli, words).map_or(Ok(cli), |words| parse(&words))
}

/// `--call-graph` may stand bare before the command, so a mode after it first passes for the command.
fn with_mode_joined(cli: &Cli, words: &[OsString]) -> Option<Vec<OsString>> {
    let Command::Record(record) = &cli.command else { return None };
    let (options, command) = words.split_at(words.len() - record.command.len());
    let mode = command.first()?.to_str().filter(|word| CallGraph::is_mode(word))?;
    let (_, options) = options.split_last().filter(|(last, _)| *last == "--call-graph")?;
    Some([options, &[format!("--call-graph={mode}").into()], &command[1..]].concat())
}

/// A shortcut that gives the common options to the named command alone. The full parser copies them
/// to every command, and pmuctl's own instructions are counted with whatever it measures. Help and
/// errors are left to the full one.
fn parse_one_command(words: &[OsString]) -> Option<Cli> {
    let name = words.get(1)?.to_str().filter(|name| Command::has_subcommand(name))?;
    let bare =
        clap::Command::new("pmuctl").disable_help_flag(true).disable_help_subcommand(true).args_override_self(true);
    let parser = Command::augment_subcommands(bare).mut_subcommand(name, Common::augment_args);
    let mut matches = parser.try_get_matches_from(words).ok()?;
    let common = Common::from_arg_matches(matches.subcommand()?.1).ok()?;
    Some(Cli { command: Command::from_arg_matches_mut(&mut matches).ok()?, common })
}

/// Moves the command's name to the front, so that any option may stand before it.
pub fn command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_none_or(|word| !word.as_encoded_bytes().starts_with(b"-")) {
        return words;
    }
    let mut cli = Cli::command();
    cli.build();
    // `-g` takes a group everywhere but in `record`.
    let is_record = words.iter().take_while(|word| *word != "--").any(|word| word == "record");
    let options = || {
        cli.get_subcommands()
            .filter(|command| !is_record || command.get_name() == "record")
            .chain([&cli])
            .flat_map(clap::Command::get_arguments)
    };
    let takes_value = |is_it: &dyn Fn(&clap::Arg) -> bool| {
        options().any(|option| is_it(option) && option.get_action().takes_values() && !option.is_require_equals_set())
    };
    let mut at = 1;
    while let Some(word) = words.get(at).and_then(|word| word.to_str()).filter(|&word| word != "--") {
        let value_follows = if let Some(long) = word.strip_prefix("--") {
            takes_value(&|option| {
                option.get_long() == Some(long)
                    || option.get_all_aliases().is_some_and(|aliases| aliases.contains(&long))
            })
        } else if let Some(letters) = word.strip_prefix('-') {
            letters.chars().position(|letter| takes_value(&|option| option.get_short() == Some(letter)))
                == letters.chars().count().checked_sub(1)
        } else {
            if cli.find_subcommand(word).is_some() {
                words[1..=at].rotate_right(1);
            }
            break;
        };
        at += 1 + usize::from(value_follows);
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_before_the_command_move_behind_it_with_their_values() {
        let moved = |line: &str| command_first(line.split(' ').map(OsString::from).collect()).join(" ".as_ref());
        assert_eq!(moved("pmuctl -o read -I100 --total watch -n 1"), "pmuctl watch -o read -I100 --total -n 1");
        assert_eq!(moved("pmuctl -ae cycles stat -- ls -l watch"), "pmuctl stat -ae cycles -- ls -l watch");
    }

    #[test]
    fn call_graph_takes_a_mode_or_stands_bare() {
        let command = |line: &str| {
            let words: Vec<OsString> = format!("pmuctl record {line}").split(' ').map(OsString::from).collect();
            let Command::Record(record) = parse(&words).ok()?.command else { return None };
            record.call_graph.and(record.command.join(" ".as_ref()).into_string().ok())
        };
        for line in
            ["--call-graph fp ./a", "--call-graph ./a", "--call-graph fp -e cycles -- ./a", "--call-graph=fp ./a"]
        {
            assert_eq!(command(line).as_deref(), Some("./a"), "{line}");
        }
        assert_eq!(command("--call-graph -- fp").as_deref(), Some("fp"));
        assert_eq!(command("--call-graph dwarf,8192 ./a"), None);
    }

    #[test]
    fn the_shortcut_agrees_with_the_full_parser() {
        for line in [
            "pmuctl read --format csv --format json -C 1",
            "pmuctl stat -e cycles -r 2 --simulate zen4 -- ls -l",
            "pmuctl tables check a.toml --format json",
            "pmuctl program a b --dry-run --model core2",
        ] {
            let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
            assert_eq!(format!("{:?}", parse_one_command(&words)), format!("{:?}", Cli::try_parse_from(&words).ok()));
        }
    }
}
