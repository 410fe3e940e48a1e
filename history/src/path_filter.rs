//! The `paths` and `keep` filters of an undo or a submit.

use std::collections::BTreeSet;

use crate::path::RelPath;

/// A set of files and directories. A directory matches itself and all its descendants.
pub(crate) struct PathFilter(BTreeSet<RelPath>);

impl PathFilter {
    pub fn everything() -> Self {
        Self([RelPath::default()].into())
    }

    /// Parses `inputs`, each of which must match at least one of `changed_paths`. Otherwise returns
    /// the first input that does not.
    pub fn parse<'a, 'b>(
        inputs: &'a [String],
        changed_paths: impl Iterator<Item = &'b RelPath>,
    ) -> Result<Self, &'a str> {
        let mut paths = BTreeSet::new();
        if inputs.is_empty() {
            return Ok(Self(paths));
        }
        let candidates: BTreeSet<_> = changed_paths
            .flat_map(RelPath::self_and_ancestors)
            .collect();
        for input in inputs {
            let path = RelPath::parse_filter(input);
            if !candidates.contains(&path) {
                return Err(input);
            }
            paths.insert(path);
        }
        Ok(Self(paths))
    }

    pub fn matches(&self, path: &RelPath) -> bool {
        path.self_and_ancestors()
            .any(|ancestor| self.0.contains(&ancestor))
    }

    /// Adds `path`. Returns `false` if it was already listed.
    pub fn insert(&mut self, path: RelPath) -> bool {
        self.0.insert(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = &RelPath> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directory_matches_descendants_but_not_siblings_with_its_prefix() {
        let inputs = ["./src/".to_owned()];
        let changed = [RelPath::new("src/a")];
        let filter = PathFilter::parse(&inputs, changed.iter()).unwrap();
        assert!(filter.matches(&RelPath::new("src/b/c")));
        assert!(!filter.matches(&RelPath::new("src2")));
    }

    #[test]
    fn input_without_a_change_is_rejected() {
        let inputs = ["src".to_owned(), "docs".to_owned()];
        let changed = [RelPath::new("src/a")];
        assert_eq!(
            PathFilter::parse(&inputs, changed.iter()).err(),
            Some("docs")
        );
    }
}
