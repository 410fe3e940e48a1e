//! Text formatting that the terminal, the pages and the tools for models share.

use jiff::Timestamp;

/// The least similarity, from 0 to 1, at which a known name is suggested for a misspelled one.
const MIN_SIMILARITY: f64 = 0.6;

/// Formats a count with its noun: `1 file`, `2 files`.
pub fn pluralize(count: usize, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

/// Converts `lastSeen` to `last seen`.
pub fn split_camel_case(identifier: &str) -> String {
    let mut words = String::new();
    for character in identifier.chars() {
        if character.is_uppercase() {
            words.push(' ');
        }
        words.extend(character.to_lowercase());
    }
    words
}

/// Formats the time from `then` to `now`: `5 s ago`, `3 min ago`.
pub fn format_elapsed(then: Timestamp, now: Timestamp) -> String {
    match now.duration_since(then).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    }
}

/// Replaces the middle of a `text` longer than `max_bytes` with a count of the omitted bytes.
pub fn truncate_middle(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let head_end = text.floor_char_boundary(max_bytes / 2);
    let tail_start = text.ceil_char_boundary(text.len() - max_bytes / 2);
    format!(
        "{}\n[… {} bytes left out …]\n{}",
        &text[..head_end],
        tail_start - head_end,
        &text[tail_start..]
    )
}

/// Returns "; did you mean `x`?" if one of `candidates` is similar to `input`, or else "".
pub fn did_you_mean<S: AsRef<str>>(input: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let input: String = input.chars().take(80).collect();
    let measure_similarity =
        |name: &S| strsim::normalized_damerau_levenshtein(&input, name.as_ref());
    let best_match = candidates
        .into_iter()
        .map(|name| (measure_similarity(&name), name))
        .max_by(|(left, _), (right, _)| left.total_cmp(right));
    match best_match {
        Some((similarity, name)) if similarity >= MIN_SIMILARITY => {
            format!("; did you mean `{}`?", name.as_ref())
        }
        _ => String::new(),
    }
}
