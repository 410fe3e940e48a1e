//! A seeded mutation fuzzer for the tests of Ara's hand-written parsers.
//!
//! `ARA_MUTATIONS` sets the number of inputs that each test tries.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde::de::IgnoredAny;

const DEFAULT_INPUT_COUNT: u64 = 3000;

const EDGE_CASE_VALUES: &[&str] = &[
    "null",
    "0",
    "-1",
    "1e999",
    "18446744073709551615",
    "\"\"",
    "\"\\u0000é\"",
    "[[]]",
    "{}",
    "\r\n",
    "\u{feff}",
];

/// Calls `parse` on `valid_input` and on mutations of it.
///
/// `parse` asserts the invariants that hold for any input, and returns whether the parser accepted
/// the input. The parser must accept more than 1% of the mutations and reject at least one, so that
/// both outcomes are exercised.
pub fn check(valid_input: &[u8], mut parse: impl FnMut(&[u8]) -> bool) {
    assert!(parse(valid_input), "the parser rejected `valid_input`");
    let input_count = match std::env::var("ARA_MUTATIONS") {
        Ok(count) => count.parse().expect("ARA_MUTATIONS must be an integer"),
        Err(_) => DEFAULT_INPUT_COUNT,
    };
    let mut rng = StdRng::seed_from_u64(1);
    let mut accepted_count = 0;
    for _ in 0..input_count {
        let mut input = PrintOnPanic(valid_input.to_vec());
        for _ in 0..rng.random_range(1..4) {
            mutate(&mut input.0, valid_input, &mut rng);
        }
        if parse(&input.0) {
            accepted_count += 1;
        }
    }
    println!("the parser accepted {accepted_count} of {input_count} inputs");
    assert!(
        accepted_count > input_count / 100,
        "the parser must accept more than 1% of the inputs"
    );
    assert!(
        accepted_count < input_count,
        "the parser must reject at least one input"
    );
}

/// An input that is printed if the test panics while it is in scope.
struct PrintOnPanic(Vec<u8>);

impl Drop for PrintOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failing input: b\"{}\"", self.0.escape_ascii());
        }
    }
}

/// Replaces a few bytes, a line or a JSON value in `bytes`.
fn mutate(bytes: &mut Vec<u8>, valid_input: &[u8], rng: &mut StdRng) {
    let select_range = [select_bytes, select_line, select_json_value][rng.random_range(0..3)];
    let range = select_range(bytes, rng);
    let fragment = &valid_input[select_range(valid_input, rng)];
    let replacement = match rng.random_range(0..6) {
        0 => Vec::new(),
        1 => vec![rng.random()],
        2 => fragment.to_vec(),
        3 => [&bytes[range.clone()], fragment].concat(),
        _ => EDGE_CASE_VALUES
            .choose(rng)
            .copied()
            .unwrap_or_default()
            .into(),
    };
    bytes.splice(range, replacement);
}

fn select_bytes(bytes: &[u8], rng: &mut StdRng) -> Range<usize> {
    let start = rng.random_range(0..=bytes.len());
    start..bytes.len().min(start + rng.random_range(0..5))
}

fn select_line(bytes: &[u8], rng: &mut StdRng) -> Range<usize> {
    let (head, tail) = bytes.split_at(rng.random_range(0..=bytes.len()));
    let previous_newline = head.iter().rposition(|byte| *byte == b'\n');
    let next_newline = tail.iter().position(|byte| *byte == b'\n');
    let start = previous_newline.map_or(0, |index| index + 1);
    let end = next_newline.map_or(bytes.len(), |index| head.len() + index + 1);
    start..end
}

/// Selects the first JSON value after a random offset, or a few bytes if there is none. In other
/// formats, this finds numbers and quoted strings.
fn select_json_value(bytes: &[u8], rng: &mut StdRng) -> Range<usize> {
    let offset = rng.random_range(0..=bytes.len()).max(1);
    for start in offset..bytes.len() {
        if !b":=[,-+".contains(&bytes[start - 1]) {
            continue;
        }
        let mut values =
            serde_json::Deserializer::from_slice(&bytes[start..]).into_iter::<IgnoredAny>();
        if let Some(Ok(_)) = values.next() {
            return start..start + values.byte_offset();
        }
    }
    select_bytes(bytes, rng)
}
