//! A location in a project that a session can claim, view or overwrite.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;

pub const MAX_PATH_BYTES: usize = 4096;

/// `PATH`, `PATH#ENTITY` or `PATH#ENTITY/COMPONENT`. An empty path stands for the main scene.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub path: String,
    pub entity: Option<String>,
    pub component: Option<String>,
}

impl Target {
    pub fn file(path: &str) -> Self {
        let path = path.trim_start_matches("./").trim_end_matches('/');
        Self {
            path: path.to_owned(),
            entity: None,
            component: None,
        }
    }

    /// Builds the target of `entity` in `document`, which defaults to the main scene.
    pub fn entity(document: Option<&str>, entity: &str, component: Option<&str>) -> Self {
        Self {
            entity: Some(entity.to_owned()),
            component: component.map(str::to_owned),
            ..Self::file(document.unwrap_or_default())
        }
    }

    /// Returns whether either target contains the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        (contains_path(&self.path, &other.path) || contains_path(&other.path, &self.path))
            && is_compatible(self.entity.as_deref(), other.entity.as_deref())
            && is_compatible(self.component.as_deref(), other.component.as_deref())
    }
}

/// Returns whether two optional names can refer to the same thing. `None` matches any name.
fn is_compatible(left: Option<&str>, right: Option<&str>) -> bool {
    left.is_none() || right.is_none() || left == right
}

fn contains_path(outer: &str, inner: &str) -> bool {
    if outer.is_empty() && inner.ends_with(".scene") {
        return true;
    }
    inner
        .strip_prefix(outer)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)?;
        if let Some(entity) = &self.entity {
            write!(f, "#{entity}")?;
        }
        if let Some(component) = &self.component {
            write!(f, "/{component}")?;
        }
        Ok(())
    }
}

impl FromStr for Target {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.is_empty() || text.len() > MAX_PATH_BYTES {
            return Err(ParseError::malformed(format!(
                "a target must be `PATH`, `PATH#ENTITY` or `PATH#ENTITY/COMPONENT`, in 1 to \
                 {MAX_PATH_BYTES} bytes, got {} bytes",
                text.len()
            )));
        }
        let Some((path, fragment)) = text.split_once('#') else {
            return Ok(Self::file(text));
        };
        // `#` is legal in a file name, so it is a separator only after the path of a scene.
        if !path.is_empty() && !path.ends_with(".scene") {
            return Ok(Self::file(text));
        }
        Ok(match fragment.split_once('/') {
            Some((entity, component)) => Self::entity(Some(path), entity, Some(component)),
            None => Self::entity(Some(path), fragment, None),
        })
    }
}

serialize_as_string!(Target, { "type": "string" });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_overlap_when_one_contains_the_other() {
        for (left, right, expected) in [
            ("src", "src/main.rs", true),
            ("src", "src2/main.rs", false),
            ("a.scene", "a.scene#en_1/Light", true),
            ("a.scene#en_1/Light", "a.scene#en_1/Transform", false),
            ("#en_1", "a.scene#en_1/Light", true),
            ("a.scene#en_1", "a.scene#en_2", false),
        ] {
            let left: Target = left.parse().unwrap();
            let right: Target = right.parse().unwrap();
            assert_eq!(left.overlaps(&right), expected, "{left} and {right}");
            assert_eq!(right.overlaps(&left), expected, "{right} and {left}");
        }
    }
}
