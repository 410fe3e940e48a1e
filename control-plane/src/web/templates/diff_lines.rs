//! The lines of a unified diff, with the changed words of each replaced line marked.

use maud::{Html, html};

pub fn render_diff_lines(lines: &[&str]) -> Html {
    let is_same_change = |previous: &&str, next: &&str| {
        matches!(
            (previous.bytes().next(), next.bytes().next()),
            (Some(b'-'), Some(b'-' | b'+')) | (Some(b'+'), Some(b'+'))
        )
    };
    html! {
        pre.diff {
            @for group in lines.chunk_by(is_same_change) {
                @let removed_count = group.iter().filter(|line| line.starts_with('-')).count();
                @for (index, line) in group.iter().enumerate() {
                    // Lines are compared only if each removed one has a replacement.
                    @let counterpart = group.get((index + removed_count) % group.len()).filter(|_| removed_count * 2 == group.len());
                    @match line.bytes().next() {
                        Some(b'+') => ins { (render_changed_line(line, counterpart.copied())) },
                        Some(b'-') => del { (render_changed_line(line, counterpart.copied())) },
                        Some(b'@') => span.hunk { (line) },
                        _ => span { (line.trim_suffix('\r')) },
                    }
                }
            }
        }
    }
}

/// Renders `line`, and marks the words between the prefix and suffix that it shares with `counterpart`.
fn render_changed_line(line: &str, counterpart: Option<&str>) -> Html {
    let words = split_words(&line[1..]);
    let other_words = split_words(counterpart.map_or("", |other| &other[1..]));
    let prefix_count = count_equal_words(words.iter(), other_words.iter());
    let suffix_count = count_equal_words(
        words[prefix_count..].iter().rev(),
        other_words[prefix_count..].iter().rev(),
    );
    if prefix_count + suffix_count == 0 {
        return html! { (show_carriage_return(line)) };
    }
    let suffix_start = words.len() - suffix_count;
    html! {
        (&line[..1]) (words[..prefix_count].concat())
        @if prefix_count < suffix_start { mark { (show_carriage_return(&words[prefix_count..suffix_start].concat())) } }
        (words[suffix_start..].concat().trim_suffix('\r'))
    }
}

fn count_equal_words<T: PartialEq>(
    left: impl Iterator<Item = T>,
    right: impl Iterator<Item = T>,
) -> usize {
    left.zip(right)
        .take_while(|(left, right)| left == right)
        .count()
}

/// Splits `text` into identifiers and single other characters.
fn split_words(text: &str) -> Vec<&str> {
    let is_word_character = |character: char| character.is_alphanumeric() || character == '_';
    let mut words = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let word_length = rest.len() - rest.trim_start_matches(is_word_character).len();
        let (word, remainder) = rest.split_at(word_length.max(first.len_utf8()));
        words.push(word);
        rest = remainder;
    }
    words
}

fn show_carriage_return(text: &str) -> String {
    text.replace('\r', "^M")
}
