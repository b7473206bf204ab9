//! Every built-in formula gives the answer in `known-answers.tsv`.

use std::collections::{BTreeSet, HashMap};

use pmu_core::metric::Formula;

use crate::support::bench::{BUILT_IN, assert_within};

const ANSWERS: &str = include_str!("../../groups/known-answers.tsv");

/// The group, metric, formula, inputs and answer.
fn answers() -> impl Iterator<Item = [&'static str; 5]> {
    ANSWERS.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>().try_into().expect(line))
}

#[test]
fn the_answers_are_for_exactly_the_built_in_formulas() {
    let answered: BTreeSet<_> = answers().map(|row| row[..3].join(" | ")).collect();
    let written: BTreeSet<_> = BUILT_IN
        .iter()
        .flat_map(|group| group.formulas().map(|(metric, formula)| format!("{} | {metric} | {formula}", group.name)))
        .collect();
    let unmatched: Vec<_> = written.symmetric_difference(&answered).collect();
    assert!(unmatched.is_empty(), "{unmatched:#?}");
}

#[test]
fn each_formula_gives_its_answer() {
    for [_, _, text, inputs, expected] in answers() {
        let formula: Formula = text.parse().unwrap();
        let inputs: HashMap<&str, f64> = inputs
            .split(' ')
            .map(|input| input.rsplit_once('=').expect(input))
            .map(|(name, value)| (name.trim_matches(['{', '}']), value.parse().unwrap()))
            .collect();
        assert_eq!(inputs.len(), formula.names().len(), "{text}");
        let values: Vec<f64> = formula.names().iter().map(|name| inputs[name.as_str()]).collect();
        assert_within(1e-9, formula.evaluate(&values).expect(text), expected.parse().unwrap(), text);
    }
}

#[test]
fn no_formula_has_a_value_when_all_its_inputs_are_zero() {
    for (_, formula) in BUILT_IN.iter().flat_map(|group| group.formulas()) {
        assert_eq!(formula.evaluate(&vec![0.0; formula.names().len()]), None, "{formula}");
    }
}
