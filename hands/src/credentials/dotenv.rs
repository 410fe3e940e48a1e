//! Parses the assignments of a `.env` file. The dialects disagree on escapes and interpolation, and
//! masking needs a value as it is written, so this is lenient and never expands a variable.

pub struct Entry<'a> {
    pub name: &'a str,
    /// Without its quotes, and with its escapes.
    pub value: &'a str,
}

/// Includes assignments that are commented out, which often hold another environment's credentials.
pub fn parse_entries(text: &str) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    let mut rest = text.trim_prefix('\u{feff}');
    while !rest.is_empty() {
        let mut remainder = rest;
        if let Some((name, after_separator)) = split_name(rest) {
            let (value, after_value) = split_value(after_separator.trim_start_matches([' ', '\t']));
            entries.push(Entry { name, value });
            remainder = after_value;
        }
        rest = remainder
            .split_once('\n')
            .map_or("", |(_, next_line)| next_line);
    }
    entries
}

/// Returns the name that the first line of `text` assigns, and the text after `=` or `:`.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let text = text
        .trim_start_matches([' ', '\t', '#'])
        .trim_prefix("export ")
        .trim_start_matches(' ');
    let length = text
        .find(|character: char| !character.is_ascii_alphanumeric() && !"_.-".contains(character))?;
    let (name, after_name) = text.split_at(length);
    let after_name = after_name.trim_start_matches([' ', '\t']);
    Some((
        name,
        after_name
            .strip_prefix('=')
            .or_else(|| after_name.strip_prefix(": "))?,
    ))
}

/// Returns the value at the start of `text`, and the text after it. A quoted value may span lines.
fn split_value(text: &str) -> (&str, &str) {
    if let Some(quote @ ('"' | '\'' | '`')) = text.chars().next()
        && let body = &text[1..]
        && let Some((end, _)) = body.match_indices(quote).find(|(offset, _)| !body[..*offset].ends_with('\\'))
        // Otherwise the quote is unterminated, and this one opens a later value.
        && body[end + 1..].chars().next().is_none_or(|next| next.is_whitespace() || "#;".contains(next))
    {
        return body.split_at(end);
    }
    let (line, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
    let value = line.split(" #").next().unwrap_or(line);
    (value.trim().trim_start_matches(['"', '\'']), rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_dialects_are_parsed() {
        let text = "\u{feff}A=1\r\nexport B = 'x # y' # z\n# C=3 # old\nnot an entry\nD=\"a\nb\"\nE=\nF: é\nG=\"open\nH=\"8\"";
        let entries: Vec<_> = parse_entries(text)
            .iter()
            .map(|entry| format!("{}={}", entry.name, entry.value))
            .collect();
        assert_eq!(
            entries,
            [
                "A=1", "B=x # y", "C=3", "D=a\nb", "E=", "F=é", "G=open", "H=8"
            ]
        );
    }
}
