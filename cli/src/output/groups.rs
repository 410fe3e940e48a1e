//! Grouping of long lists of paths by directory.

use std::collections::HashMap;

/// A list up to this length is never grouped.
const MAX_UNGROUPED_ITEMS: usize = 20;

/// A directory with fewer items is listed item by item.
const MIN_GROUP_ITEMS: usize = 4;

/// One line of a list of paths.
#[derive(Debug, PartialEq)]
pub enum Group<'a, T> {
    Single(&'a T),
    /// All items under one top-level directory, and the deepest directory that contains them all.
    Directory {
        path: &'a str,
        items: Vec<&'a T>,
    },
}

/// Groups a long list of `items` by top-level directory, in the order of their first occurrence.
pub fn group_by_directory<'a, T>(
    items: &'a [T],
    get_path: impl Fn(&'a T) -> &'a str,
) -> Vec<Group<'a, T>> {
    if items.len() <= MAX_UNGROUPED_ITEMS {
        return items.iter().map(Group::Single).collect();
    }
    let get_top_directory = |item| {
        get_path(item)
            .split_once('/')
            .map(|(directory, _)| directory)
    };
    let mut items_by_directory: HashMap<&str, Vec<&T>> = HashMap::new();
    for item in items {
        if let Some(directory) = get_top_directory(item) {
            items_by_directory.entry(directory).or_default().push(item);
        }
    }
    items_by_directory.retain(|_, members| members.len() >= MIN_GROUP_ITEMS);
    let mut groups = Vec::new();
    for item in items {
        match get_top_directory(item).and_then(|directory| items_by_directory.get_mut(directory)) {
            None => groups.push(Group::Single(item)),
            Some(members) if members.is_empty() => {}
            Some(members) => {
                let items = std::mem::take(members);
                let paths = items.iter().map(|item| get_path(item));
                let path = paths.fold(get_path(item), find_common_directory);
                groups.push(Group::Directory { path, items });
            }
        }
    }
    groups
}

/// Returns the longest ancestor of `candidate`, or `candidate` itself, that contains `path`.
fn find_common_directory<'a>(mut candidate: &'a str, path: &str) -> &'a str {
    while !path
        .strip_prefix(candidate)
        .is_some_and(|rest| rest.starts_with('/'))
    {
        match candidate.rsplit_once('/') {
            Some((parent, _)) => candidate = parent,
            None => break,
        }
    }
    candidate
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_list_is_not_grouped() {
        let paths = ["a/1", "a/2", "a/3", "a/4"];
        assert_eq!(group_by_directory(&paths, |path| path).len(), 4);
    }

    #[test]
    fn long_list_is_grouped_under_the_deepest_common_directory() {
        let mut paths = vec!["README.md".to_owned()];
        paths.extend((0..30).map(|index| format!("web/dist/{index}/page.js")));
        paths.push("src/main.rs".to_owned());
        let expected = [
            Group::Single(&paths[0]),
            Group::Directory {
                path: "web/dist",
                items: paths[1..31].iter().collect(),
            },
            Group::Single(&paths[31]),
        ];
        assert_eq!(group_by_directory(&paths, String::as_str), expected);
    }
}
