//! The diff of sequences that are too long for a single pass.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::diff::compute_hunks;

/// The numbers of distinct items, from all different to all equal.
const ALPHABET_SIZES: [u32; 4] = [u32::MAX, 5000, 50, 1];

fn generate_sequence(alphabet_size: u32) -> (Vec<u32>, StdRng) {
    let mut rng = StdRng::seed_from_u64(alphabet_size.into());
    let items = (0..12_000)
        .map(|_| rng.random_range(0..alphabet_size))
        .collect();
    (items, rng)
}

/// Asserts that the hunks are sorted, separate and transform `old` into `new`. Returns the number
/// of items in them.
fn verify_hunks(old: &[u32], new: &[u32]) -> usize {
    let hunks = compute_hunks(old, new);
    assert!(hunks.is_sorted_by(|hunk, next| hunk.old.end < next.old.start));
    let mut patched = old.to_vec();
    for hunk in hunks.iter().rev() {
        patched.splice(hunk.old.clone(), new[hunk.new.clone()].to_vec());
    }
    assert!(patched == new, "the hunks do not produce the new sequence");
    hunks
        .iter()
        .map(|hunk| hunk.old.len() + hunk.new.len())
        .sum()
}

#[test]
fn few_edits_to_a_long_sequence_give_small_hunks() {
    for alphabet_size in ALPHABET_SIZES {
        let (old, mut rng) = generate_sequence(alphabet_size);
        let mut new = old.clone();
        for _ in 0..20 {
            let index = rng.random_range(0..new.len() - 3);
            let removed_range = index..index + rng.random_range(0..3);
            new.splice(removed_range, vec![alphabet_size; rng.random_range(0..3)]);
        }
        assert!(
            verify_hunks(&old, &new) <= 80,
            "{alphabet_size} distinct items"
        );
    }
}

#[test]
fn shuffled_long_sequence_gives_correct_hunks() {
    for alphabet_size in ALPHABET_SIZES {
        let (old, mut rng) = generate_sequence(alphabet_size);
        let mut new = old.clone();
        new.shuffle(&mut rng);
        verify_hunks(&old, &new);
    }
}

#[test]
fn cleared_long_sequence_gives_only_deletions() {
    for alphabet_size in ALPHABET_SIZES {
        let (old, _) = generate_sequence(alphabet_size);
        assert_eq!(verify_hunks(&old, &[]), old.len());
    }
}
