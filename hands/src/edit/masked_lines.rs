//! Lets an edit quote a line that it read with a masked secret, as long as it keeps that line.

use std::collections::HashMap;

use ara_proto::secret::{MASK, Mask};

/// In `old` and `new`, replaces each masked line that both have with the line of `file_text` that
/// it stands for.
pub fn unmask_context(mask: &Mask, file_text: &[u8], old: &mut String, new: &mut String) {
    if mask.is_empty() || !old.contains(MASK) {
        return;
    }
    let file_text = String::from_utf8_lossy(file_text);
    // `None` if the masked form stands for several different lines.
    let mut real_lines = HashMap::<String, Option<&str>>::new();
    for line in file_text.lines() {
        // `file.read` keeps a secret's length, and a command's output does not.
        let mut bytes = line.as_bytes().to_vec();
        mask.mask_in_place(&mut bytes);
        for masked in [String::from_utf8_lossy_owned(bytes), mask.mask_text(line)] {
            if masked.contains(MASK) {
                let real_line = real_lines.entry(masked).or_insert(Some(line));
                real_line.take_if(|known| *known != line);
            }
        }
    }
    let count_lines =
        |text: &str, masked: &str| text.lines().filter(|line| *line == masked).count();
    real_lines.retain(|masked, _| count_lines(old, masked) == count_lines(new, masked));
    for text in [old, new] {
        let lines: Vec<_> = text
            .split('\n')
            .map(|line| real_lines.get(line).copied().flatten().unwrap_or(line))
            .collect();
        *text = lines.join("\n");
    }
}
