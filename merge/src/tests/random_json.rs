//! Generates JSON documents with disjoint edits. The tests of `ara-history` include this file too.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

/// A document and two versions of it that never change the same field.
pub struct DivergedJson {
    seed: u64,
    base: Value,
    ours: Value,
    theirs: Value,
    /// The base with the edits of both versions.
    pub combined: Value,
}

impl DivergedJson {
    pub fn generate(seed: u64) -> Self {
        let rng = &mut StdRng::seed_from_u64(seed);
        let base = json!({"a": generate_value(rng, 3), "b": generate_value(rng, 3), "c": generate_value(rng, 2)});
        let mut ours = base.clone();
        let mut theirs = base.clone();
        let mut combined = base.clone();
        apply_disjoint_edits(rng, &mut ours, &mut theirs, &mut combined);
        Self {
            seed,
            base,
            ours,
            theirs,
            combined,
        }
    }

    /// Returns the text of the base, ours and theirs.
    pub fn format_sides(&self) -> [String; 3] {
        [&self.base, &self.ours, &self.theirs].map(|value| self.format(value))
    }

    /// Serializes `value` in the style that the seed selects.
    pub fn format(&self, value: &Value) -> String {
        match self.seed % 3 {
            0 => value.to_string(),
            1 => format!("{value:#}\n"),
            _ => format!("\u{feff}{value:#}").replace('\n', "\r\n"),
        }
    }

    pub fn parse(text: &str) -> Value {
        serde_json::from_str(text.trim_prefix('\u{feff}')).unwrap()
    }
}

fn generate_value(rng: &mut StdRng, depth: u32) -> Value {
    match rng.random_range(if depth == 0 { 1..5 } else { 0..2 }) {
        0 => (0..rng.random_range(0..5))
            .map(|index| (format!("k/\"{index}"), generate_value(rng, depth - 1)))
            .collect(),
        1 => json!(rng.random::<u32>()),
        2 => json!(format!("}}, \\\"é{}", rng.random::<u32>())),
        3 => json!([rng.random::<u32>(), 1.5]),
        _ => Value::Null,
    }
}

/// Changes, removes and adds fields, each in `combined` and in one of `ours` and `theirs`.
fn apply_disjoint_edits(
    rng: &mut StdRng,
    ours: &mut Value,
    theirs: &mut Value,
    combined: &mut Value,
) {
    let mut keys: Vec<_> = combined.as_object().unwrap().keys().cloned().collect();
    keys.extend(["new".to_owned(), "newer".to_owned()]);
    for key in keys {
        if combined.get(&key).is_some_and(Value::is_object) && rng.random_ratio(2, 3) {
            apply_disjoint_edits(rng, &mut ours[&key], &mut theirs[&key], &mut combined[&key]);
            continue;
        }
        let value = generate_value(rng, 0);
        let action = rng.random_range(0..4);
        let edited_side = if rng.random() {
            &mut *ours
        } else {
            &mut *theirs
        };
        for object in [edited_side, &mut *combined] {
            if action == 0 {
                object[&key] = value.clone();
            } else if action == 1 {
                object.as_object_mut().unwrap().shift_remove(&key);
            }
        }
    }
}
