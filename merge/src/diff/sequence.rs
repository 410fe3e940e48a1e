//! Compares two sequences. Every minimal diff algorithm takes superlinear time, so long inputs are
//! split into segments of bounded length.

use std::hash::Hash;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput, Interner, Token};

/// Inputs with at most this many items in total are compared in a single pass.
const MAX_SINGLE_PASS_ITEMS: usize = 10_000;
/// A longer segment without anchors is compared in windows of this many items per side.
const WINDOW_ITEMS: usize = 1024;

/// A range of the old sequence, and the range of the new sequence that replaces it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// An index into each of the two sequences.
#[derive(Clone, Copy, Default, PartialEq)]
struct Position {
    old: usize,
    new: usize,
}

/// Returns the hunks that transform `old` into `new`, in ascending order.
pub fn compute_hunks<T: Hash + Eq>(old: &[T], new: &[T]) -> Vec<Hunk> {
    if old.len() + new.len() <= MAX_SINGLE_PASS_ITEMS {
        return diff_in_single_pass(old, new);
    }
    let input = intern_items(old, new);
    let mut segment_ends = find_anchors(&input);
    segment_ends.push(Position {
        old: old.len(),
        new: new.len(),
    });
    let mut hunks = Vec::new();
    let mut start = Position::default();
    for end in segment_ends {
        diff_segment(
            &input.before[..end.old],
            &input.after[..end.new],
            start,
            &mut hunks,
        );
        start = Position {
            old: end.old + 1,
            new: end.new + 1,
        };
    }
    hunks
}

/// Returns the number of leading items that are equal in `left` and `right`.
pub(super) fn count_equal<T: PartialEq>(
    left: impl IntoIterator<Item = T>,
    right: impl IntoIterator<Item = T>,
) -> usize {
    std::iter::zip(left, right)
        .take_while(|(left, right)| left == right)
        .count()
}

fn intern_items<'a, T: Hash + Eq>(old: &'a [T], new: &'a [T]) -> InternedInput<&'a T> {
    let mut input = InternedInput {
        before: Vec::new(),
        after: Vec::new(),
        interner: Interner::new(old.len()),
    };
    input.update_before(old.iter());
    input.update_after(new.iter());
    input
}

fn diff_in_single_pass<T: Hash + Eq>(old: &[T], new: &[T]) -> Vec<Hunk> {
    let input = intern_items(old, new);
    let mut diff = Diff::compute(Algorithm::Histogram, &input);
    diff.postprocess_no_heuristic(&input);
    let widen_range = |range: Range<u32>| range.start as usize..range.end as usize;
    diff.hunks()
        .map(|hunk| Hunk {
            old: widen_range(hunk.before),
            new: widen_range(hunk.after),
        })
        .collect()
}

/// Returns the anchors of a patience diff: the longest increasing subsequence of the items that
/// occur exactly once on each side.
fn find_anchors<T>(input: &InternedInput<T>) -> Vec<Position> {
    #[derive(Clone, Default)]
    struct Occurrences {
        old_count: u32,
        new_count: u32,
        new_index: usize,
    }

    struct Candidate {
        position: Position,
        /// The index of the preceding candidate in this candidate's subsequence.
        predecessor: Option<usize>,
    }

    let mut occurrences = vec![Occurrences::default(); input.interner.num_tokens() as usize];
    for token in &input.before {
        occurrences[token.0 as usize].old_count += 1;
    }
    for (new_index, token) in input.after.iter().enumerate() {
        occurrences[token.0 as usize].new_count += 1;
        occurrences[token.0 as usize].new_index = new_index;
    }

    let mut candidates = Vec::<Candidate>::new();
    // For each subsequence length, the index of the candidate that ends it earliest.
    let mut tails = Vec::<usize>::new();
    for (old_index, token) in input.before.iter().enumerate() {
        let Occurrences {
            old_count: 1,
            new_count: 1,
            new_index,
        } = occurrences[token.0 as usize]
        else {
            continue;
        };
        let length = tails.partition_point(|tail| candidates[*tail].position.new < new_index);
        let predecessor = tails[..length].last().copied();
        match tails.get_mut(length) {
            Some(tail) => *tail = candidates.len(),
            None => tails.push(candidates.len()),
        }
        candidates.push(Candidate {
            position: Position {
                old: old_index,
                new: new_index,
            },
            predecessor,
        });
    }

    let mut anchors = Vec::new();
    let mut next_index = tails.last().copied();
    while let Some(index) = next_index {
        anchors.push(candidates[index].position);
        next_index = candidates[index].predecessor;
    }
    anchors.reverse();
    anchors
}

/// Appends the hunks between `cursor` and the ends of `old` and `new`.
fn diff_segment(old: &[Token], new: &[Token], mut cursor: Position, hunks: &mut Vec<Hunk>) {
    let suffix_length = count_equal(
        old[cursor.old..].iter().rev(),
        new[cursor.new..].iter().rev(),
    );
    let old = &old[..old.len() - suffix_length];
    let new = &new[..new.len() - suffix_length];
    let is_short = (old.len() - cursor.old) + (new.len() - cursor.new) <= MAX_SINGLE_PASS_ITEMS;
    loop {
        let prefix_length = count_equal(&old[cursor.old..], &new[cursor.new..]);
        let start = Position {
            old: cursor.old + prefix_length,
            new: cursor.new + prefix_length,
        };
        let old_remainder = &old[start.old..];
        let new_remainder = &new[start.new..];
        if old_remainder.is_empty() && new_remainder.is_empty() {
            return;
        }
        let is_last_window =
            is_short || old_remainder.len().max(new_remainder.len()) <= WINDOW_ITEMS;
        let window_length = if is_last_window {
            MAX_SINGLE_PASS_ITEMS
        } else {
            WINDOW_ITEMS
        };
        let old_window = &old_remainder[..old_remainder.len().min(window_length)];
        let new_window = &new_remainder[..new_remainder.len().min(window_length)];
        for hunk in diff_in_single_pass(old_window, new_window) {
            // An item near the end of a window may have its match in the next window.
            if !is_last_window && hunk.old.start + hunk.new.start >= WINDOW_ITEMS {
                break;
            }
            cursor = Position {
                old: start.old + hunk.old.end,
                new: start.new + hunk.new.end,
            };
            let absolute_hunk = Hunk {
                old: start.old + hunk.old.start..cursor.old,
                new: start.new + hunk.new.start..cursor.new,
            };
            push_coalescing(hunks, absolute_hunk);
        }
    }
}

/// Appends `hunk`, or extends the last hunk if the two are adjacent.
fn push_coalescing(hunks: &mut Vec<Hunk>, hunk: Hunk) {
    if let Some(last) = hunks.last_mut()
        && last.old.end == hunk.old.start
        && last.new.end == hunk.new.start
    {
        last.old.end = hunk.old.end;
        last.new.end = hunk.new.end;
    } else {
        hunks.push(hunk);
    }
}
