//! Parses and evaluates the formulas of metrics.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use winnow::ascii::{float, multispace0};
use winnow::combinator::{alt, cut_err, delimited, opt, peek, preceded, separated_pair, terminated};
use winnow::prelude::*;
use winnow::token::{one_of, take_till, take_while};

const MAX_LENGTH: usize = 2_000;
const MAX_DEPTH: i32 = 32;

#[derive(Clone, Debug, PartialEq)]
enum Node {
    Number(f64),
    /// An index into [`Formula::names`].
    Name(usize),
    Binary(Operator, Box<Node>, Box<Node>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
}

/// A parsed formula. It is stored as its text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Formula {
    text: String,
    names: Vec<String>,
    root: Node,
}

/// Why a formula cannot be parsed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormulaError {
    /// There is a syntax error at this character, counted from 1.
    #[error(
        "the formula makes no sense at character {0}; it may hold numbers, names, + - * /, parentheses, min and max"
    )]
    Syntax(usize),
    /// It is too long, or too deeply nested.
    #[error("a formula may have {MAX_LENGTH} characters and {MAX_DEPTH} levels of parentheses")]
    TooLarge,
}

/// The text, with the names found so far as the parser's state.
type Input<'a> = winnow::Stateful<&'a str, &'a std::cell::RefCell<Vec<String>>>;

fn name(input: &mut Input<'_>) -> ModalResult<Node> {
    let plain = (
        one_of(|c: char| c.is_alphabetic() || c == '_'),
        take_while(0.., |c: char| c.is_alphanumeric() || "_.:=-".contains(c)),
    );
    let text = alt((delimited('{', take_till(1.., '}'), '}'), plain.take())).parse_next(input)?;
    let mut names = input.state.borrow_mut();
    Ok(Node::Name(names.iter().position(|known| known == text).unwrap_or_else(|| {
        names.push(text.to_owned());
        names.len() - 1
    })))
}

fn call(input: &mut Input<'_>) -> ModalResult<Node> {
    let operator = terminated(alt(("min".value(Operator::Min), "max".value(Operator::Max))), (multispace0, '('))
        .parse_next(input)?;
    let (left, right) = cut_err(terminated(separated_pair(sum, ',', sum), ')')).parse_next(input)?;
    Ok(Node::Binary(operator, left.into(), right.into()))
}

fn factor(input: &mut Input<'_>) -> ModalResult<Node> {
    // `float` alone would take the start of "instructions" for "inf".
    let number =
        preceded(peek(one_of(('0'..='9', '-'))), float).verify(|number: &f64| number.is_finite()).map(Node::Number);
    let nested = preceded('(', cut_err(terminated(sum, ')')));
    delimited(multispace0, alt((number, nested, call, name)), multispace0).parse_next(input)
}

/// Parses operands with left-associative operators between them.
fn chain(
    input: &mut Input<'_>,
    [(first_symbol, first), (second_symbol, second)]: [(char, Operator); 2],
    operand: fn(&mut Input<'_>) -> ModalResult<Node>,
) -> ModalResult<Node> {
    let mut left = operand(input)?;
    while let Some((operator, right)) =
        opt((alt((first_symbol.value(first), second_symbol.value(second))), cut_err(operand))).parse_next(input)?
    {
        left = Node::Binary(operator, left.into(), right.into());
    }
    Ok(left)
}

fn product(input: &mut Input<'_>) -> ModalResult<Node> {
    chain(input, [('*', Operator::Multiply), ('/', Operator::Divide)], factor)
}

fn sum(input: &mut Input<'_>) -> ModalResult<Node> {
    chain(input, [('+', Operator::Add), ('-', Operator::Subtract)], product)
}

impl FromStr for Formula {
    type Err = FormulaError;

    fn from_str(text: &str) -> Result<Formula, FormulaError> {
        let mut depths = text.chars().scan(0, |depth, character| {
            *depth = (*depth + i32::from(character == '(') - i32::from(character == ')')).max(0);
            Some(*depth)
        });
        if text.len() > MAX_LENGTH || depths.any(|depth| depth > MAX_DEPTH) {
            return Err(FormulaError::TooLarge);
        }
        let names = std::cell::RefCell::new(Vec::new());
        let root = sum.parse(Input { input: text, state: &names });
        let root = root.map_err(|error| FormulaError::Syntax(text[..error.offset()].chars().count() + 1))?;
        // Collapse white space, unless a name in braces holds some: the text must parse to the same names again.
        let names = names.take();
        let is_spaced = names.iter().any(|name| name.contains(char::is_whitespace));
        let text = if is_spaced { text.to_owned() } else { text.split_whitespace().collect::<Vec<_>>().join(" ") };
        Ok(Formula { text, names, root })
    }
}

impl Formula {
    /// The names that it uses, each once.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Its value, given those of [`Self::names`]; `None` after a division by zero.
    pub fn evaluate(&self, values: &[f64]) -> Option<f64> {
        fn value(node: &Node, values: &[f64]) -> Option<f64> {
            let result = match node {
                Node::Number(number) => *number,
                Node::Name(position) => *values.get(*position)?,
                Node::Binary(operator, left, right) => {
                    let (left, right) = (value(left, values)?, value(right, values)?);
                    match operator {
                        Operator::Add => left + right,
                        Operator::Subtract => left - right,
                        Operator::Multiply => left * right,
                        Operator::Divide => left / right,
                        Operator::Min => left.min(right),
                        Operator::Max => left.max(right),
                    }
                }
            };
            // Checked at each step, since `min` would hide an infinity.
            result.is_finite().then_some(result)
        }
        value(&self.root, values)
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for Formula {
    type Error = FormulaError;

    fn try_from(text: String) -> Result<Formula, FormulaError> {
        text.parse()
    }
}

impl From<Formula> for String {
    fn from(formula: Formula) -> String {
        formula.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str, values: &[f64]) -> Option<f64> {
        text.parse::<Formula>().unwrap().evaluate(values)
    }

    #[test]
    fn products_bind_tighter_and_chains_run_left_to_right() {
        assert_eq!(value("2 + 3 * 4 - 10 / 5 / 2 - 1", &[]), Some(12.0));
        assert_eq!(value("max(0, min(100, (1 + 2) * 1e2))", &[]), Some(100.0));
    }

    #[test]
    fn names_keep_their_hyphens_modifiers_and_slashes() {
        let formula: Formula = "l1d-misses:u / instructions - {power/energy-pkg/} * minor-faults".parse().unwrap();
        assert_eq!(formula.names(), ["l1d-misses:u", "instructions", "power/energy-pkg/", "minor-faults"]);
    }

    #[test]
    fn a_zero_divisor_gives_no_value_even_under_a_cap() {
        assert_eq!(value("min(100, 100 * a / b)", &[5.0, 0.0]), None);
        assert_eq!(value("a / b", &[0.0, 0.0]), None);
    }

    #[test]
    fn an_error_gives_its_place() {
        assert_eq!("cycles / * 2".parse::<Formula>(), Err(FormulaError::Syntax(10)));
        assert_eq!("(".repeat(100).parse::<Formula>(), Err(FormulaError::TooLarge));
    }
}
