//! Aligns three versions of a sequence, such as the lines of a text or the elements of an array.

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::Range;

use super::context::{Side, Sides};
use crate::diff::{Hunk, compute_hunks};

/// The maximum length of the separator between two blocks, such as braces and blank lines.
const MAX_SEPARATOR_ITEMS: usize = 8;

/// A part of the merged sequence.
pub(super) enum Region {
    /// A range of one side's items.
    Merged(Side, Range<usize>),
    /// The range in each version of the items that both sides changed differently.
    Conflicting(Sides<Range<usize>>),
}

/// A hunk from the base to `side`.
struct SideHunk {
    side: Side,
    hunk: Hunk,
}

/// The items of a hunk.
struct Replacement<'a, T> {
    old: &'a [T],
    new: &'a [T],
}

/// Splits `sides` into the regions of the merged sequence.
///
/// Unlike in git, changes to adjacent items merge cleanly. Two changes conflict only if they touch
/// the same items, insert at the same index, or are adjacent and would duplicate an item.
/// `has_insertion(old, new)` returns whether `new` is known to contain more than revisions of `old`.
pub(super) fn compute_regions<T: Hash + Eq>(
    sides: Sides<&[T]>,
    has_insertion: impl Fn(&[T], &[T]) -> bool,
) -> Vec<Region> {
    let mut hunks = Vec::new();
    for side in [Side::Ours, Side::Theirs] {
        let side_hunks = compute_hunks(sides[0], side.select(sides));
        hunks.extend(side_hunks.into_iter().map(|hunk| SideHunk { side, hunk }));
    }
    hunks.sort_by_key(|SideHunk { hunk, .. }| (hunk.old.start, hunk.old.end));

    let mut regions = Vec::new();
    let [mut base_end, mut our_end, mut their_end] = [0; 3];
    let mut hunks = hunks.into_iter().peekable();
    while let Some(first) = hunks.next() {
        let mut base_range = first.hunk.old.clone();
        let mut group = vec![first];
        while let Some(next) = hunks.next_if(|next| {
            next.hunk.old.start < base_range.end
                || next.hunk.old == base_range
                || conflicts_with_group(sides, &group, next, &has_insertion)
        }) {
            base_range.end = base_range.end.max(next.hunk.old.end);
            group.push(next);
        }

        let unchanged_count = base_range.start - base_end;
        let get_range = |side: Side, previous_end: usize| {
            let start = previous_end + unchanged_count;
            let mut length = base_range.len();
            for member in group.iter().filter(|member| member.side == side) {
                length = length + member.hunk.new.len() - member.hunk.old.len();
            }
            start..start + length
        };
        let our_range = get_range(Side::Ours, our_end);
        let their_range = get_range(Side::Theirs, their_end);
        regions.push(Region::Merged(Side::Ours, our_end..our_range.start));
        base_end = base_range.end;
        our_end = our_range.end;
        their_end = their_range.end;
        regions.push(classify_region(sides, [base_range, our_range, their_range]));
    }
    regions.push(Region::Merged(
        Side::Ours,
        our_end..Side::Ours.select(sides).len(),
    ));
    regions
}

/// Returns the items of each side in its range.
pub(super) fn slice_sides<'a, T>(
    sides: Sides<&'a [T]>,
    ranges: &Sides<Range<usize>>,
) -> Sides<&'a [T]> {
    std::array::from_fn(|index| &sides[index][ranges[index].clone()])
}

fn classify_region<T: Eq>(sides: Sides<&[T]>, ranges: Sides<Range<usize>>) -> Region {
    let [base, ours, theirs] = slice_sides(sides, &ranges);
    if theirs == base || theirs == ours {
        Region::Merged(Side::Ours, Side::Ours.select(ranges))
    } else if ours == base {
        Region::Merged(Side::Theirs, Side::Theirs.select(ranges))
    } else {
        Region::Conflicting(ranges)
    }
}

/// Returns whether `next`, which does not overlap `group`, still conflicts with the other side's
/// last hunk in it.
fn conflicts_with_group<T: Hash + Eq>(
    sides: Sides<&[T]>,
    group: &[SideHunk],
    next: &SideHunk,
    has_insertion: impl Fn(&[T], &[T]) -> bool,
) -> bool {
    let Some(previous) = group.iter().rfind(|member| member.side != next.side) else {
        return false;
    };
    let base = sides[0];
    let [first, second] = [previous, next].map(|SideHunk { side, hunk }| Replacement {
        old: &base[hunk.old.clone()],
        new: &side.select(sides)[hunk.new.clone()],
    });
    let separator = &base[previous.hunk.old.end..next.hunk.old.start];
    if separator.is_empty() {
        let is_insertion = |change: &Replacement<T>| {
            change.old.is_empty() || has_insertion(change.old, change.new)
        };
        return (is_insertion(&first) && is_insertion(&second))
            || has_common_item(first.new, second.new);
    }
    second.old.is_empty()
        && second.new.ends_with(separator)
        && may_hide_insertion(&first, separator)
}

fn has_common_item<T: Hash + Eq>(left: &[T], right: &[T]) -> bool {
    let left_items: HashSet<_> = left.iter().collect();
    right.iter().any(|item| left_items.contains(item))
}

/// Returns whether `change` can also be read as a shorter replacement and an insertion after
/// `separator`. A diff has this shape when a function's last line changes and a new function is
/// added after the following blank line.
fn may_hide_insertion<T: Eq>(change: &Replacement<T>, separator: &[T]) -> bool {
    let Some(extra_items) = change.new.get(change.old.len()..) else {
        return false;
    };
    separator.len() <= MAX_SEPARATOR_ITEMS
        && extra_items
            .windows(separator.len())
            .any(|window| window == separator)
}
