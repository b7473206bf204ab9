//! Expands a map file's key, `VENDOR-FAMILY-MODEL[-STEPPING]`, to the CPUs that it matches.
//!
//! The family is decimal and the rest hexadecimal. Each number may be a POSIX regular expression.

use regex_lite::RegexBuilder;

/// A bitmap with every stepping.
pub const ALL_STEPPINGS: u16 = u16::MAX;
const LONGEST_KEY: usize = 256;
const LARGEST_PATTERN: usize = 1 << 16;
const LAST_FAMILY: u32 = 0xf + 0xff;
/// Bounds the rows that one key can become.
const MAX_FAMILIES: usize = 8;

/// The CPUs of one key.
pub struct MapKey {
    pub vendor: String,
    pub families: Vec<u32>,
    pub models: Vec<u8>,
    pub steppings: u16,
}

impl MapKey {
    /// `None` if the key is malformed or can match no CPU.
    pub fn parse(key: &str) -> Option<MapKey> {
        if key.len() > LONGEST_KEY {
            return None;
        }
        let (vendor, family, model, stepping) = match fields(key)[..] {
            [vendor, family, model] => (vendor, family, model, None),
            [vendor, family, model, stepping] => (vendor, family, model, Some(stepping)),
            _ => return None,
        };
        if !(1..=12).contains(&vendor.len()) || !vendor.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return None;
        }
        Some(MapKey {
            vendor: vendor.to_owned(),
            families: matching(family, 10, LAST_FAMILY).filter(|families| families.len() <= MAX_FAMILIES)?,
            models: matching(model, 16, 0xff)?.into_iter().map(|model| model as u8).collect(),
            steppings: match stepping {
                Some(pattern) => matching(pattern, 16, 0xf)?.iter().fold(0, |bitmap, stepping| bitmap | 1 << stepping),
                None => ALL_STEPPINGS,
            },
        })
    }
}

/// Splits at the dashes that are outside brackets.
fn fields(key: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_divider = |character| {
        match character {
            '[' | '(' => depth += 1,
            ']' | ')' => depth -= 1,
            _ => {}
        }
        character == '-' && depth == 0
    };
    key.split(is_divider).collect()
}

/// The numbers up to `last` that `pattern` matches in full, if there are any.
fn matching(pattern: &str, radix: u32, last: u32) -> Option<Vec<u32>> {
    if let Ok(number) = u32::from_str_radix(pattern, radix) {
        return (number <= last).then(|| vec![number]);
    }
    let regex = RegexBuilder::new(&format!("(?i)^(?:{pattern})$")).size_limit(LARGEST_PATTERN).build().ok()?;
    let spelled = |number: u32| if radix == 16 { format!("{number:X}") } else { number.to_string() };
    let numbers: Vec<_> = (0..=last).filter(|&number| regex.is_match(&spelled(number))).collect();
    (!numbers.is_empty()).then_some(numbers)
}
