//! Merges JSON by field. The result keeps our formatting, and every byte of our version outside
//! the fields that their side changed.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use ara_proto::change::ConflictLocation;

use super::context::{MergeContext, Side, Sides, merge_trivially};
use super::regions::{Region, compute_regions, slice_sides};
use crate::hierarchy::Hierarchy;
use crate::json::{
    Container, Document, Member, canonicalize, is_equivalent, is_within_depth_limit, join_pointer,
};
use crate::quote::{quote_bytes, quote_json};

/// The keys that identify an array element, in order of preference.
const IDENTITY_KEYS: [&str; 2] = ["id", "name"];

impl MergeContext<'_> {
    /// Merges by field. Returns `None` unless the sides are all objects or all arrays that can be
    /// merged member by member.
    pub(super) fn merge_json(&mut self, sides: Sides<&[u8]>) -> Option<Vec<u8>> {
        let [Some(base), Some(ours), Some(theirs)] = sides.map(Document::from_bytes) else {
            return None;
        };
        // An empty base means that both sides added the file.
        let base_value = if base.value.is_empty() {
            "{}"
        } else {
            base.value
        };
        let merged = self.merge_containers("", [base_value, ours.value, theirs.value])?;
        if !self.file_name.ends_with(".json") {
            let conflict_count = self.conflicts.len();
            self.record_new_orphans([base.value, ours.value, theirs.value], &merged);
            if self.conflicts.len() > conflict_count {
                return Some(Side::Ours.select(sides).to_vec());
            }
        }
        Some(ours.with_value(&merged))
    }

    /// Records a conflict for each entity that is an orphan or in a cycle in the scene `merged`,
    /// but in neither side. Two changes that are valid separately can have that effect together.
    fn record_new_orphans(&mut self, sides: Sides<&str>, merged: &str) {
        let Some(merged_hierarchy) = Hierarchy::parse(merged) else {
            return;
        };
        let mut orphans = merged_hierarchy.find_orphans();
        if orphans.is_empty() {
            return;
        }
        let hierarchies = sides.map(|text| Hierarchy::parse(text).unwrap_or_default());
        for side in [Side::Ours, Side::Theirs] {
            let existing_orphans = side.select(hierarchies.each_ref()).find_orphans();
            orphans.retain(|entity_id| !existing_orphans.contains(entity_id));
        }
        for entity_id in orphans {
            let parents = hierarchies
                .each_ref()
                .map(|hierarchy| hierarchy.get_parent(entity_id).into());
            let pointer = format!("{}/parent", join_pointer("/entities", entity_id));
            let conflict = self.build_conflict(Some(ConflictLocation::Pointer(pointer)), parents);
            self.conflicts.push(conflict);
        }
    }

    /// Merges the value at `pointer`, recursively where possible. `None` is an absent field.
    fn merge_value<'a>(
        &mut self,
        pointer: &str,
        sides: Sides<Option<&'a str>>,
    ) -> Option<Cow<'a, str>> {
        if is_within_depth_limit(pointer)
            && let [base, Some(ours), Some(theirs)] = sides
            && let Some(merged) =
                self.merge_containers(pointer, [base.unwrap_or("{}"), ours, theirs])
        {
            return Some(merged.into());
        }
        self.merge_atomic_value(pointer, sides)
    }

    /// Selects one side's value as a whole. `None` is an absent field.
    fn merge_atomic_value<'a>(
        &mut self,
        pointer: &str,
        sides: Sides<Option<&'a str>>,
    ) -> Option<Cow<'a, str>> {
        let [base, ours, theirs] = sides;
        let winner = if is_equivalent(theirs, base) || is_equivalent(theirs, ours) {
            Side::Ours
        } else if is_equivalent(ours, base) {
            Side::Theirs
        } else {
            let location = ConflictLocation::Pointer(pointer.to_owned());
            self.record_conflict(Some(location), sides.map(quote_json))
        };
        winner.select(sides).map(Cow::from)
    }

    /// Returns `None`, without recording a conflict, if `texts` cannot be merged member by member.
    fn merge_containers(&mut self, pointer: &str, texts: Sides<&str>) -> Option<String> {
        let [Ok(base), Ok(ours), Ok(theirs)] = texts.map(Container::parse) else {
            return None;
        };
        let sides = [&base, &ours, &theirs];
        if sides.iter().any(|side| side.is_object != base.is_object) {
            return None;
        }
        let members = if base.is_object {
            self.merge_objects(pointer, sides)?
        } else {
            self.merge_arrays(pointer, sides)?
        };
        let format_source = if ours.members.is_empty() {
            &theirs
        } else {
            &ours
        };
        let merged = Container {
            is_object: base.is_object,
            leading_space: format_source.leading_space.clone(),
            members,
            trailing_space: format_source.trailing_space.clone(),
        };
        Some(merged.to_text())
    }

    /// Returns `None` if a side has a duplicated key.
    fn merge_objects<'a>(
        &mut self,
        pointer: &str,
        sides: Sides<&'a Container>,
    ) -> Option<Vec<Member<'a>>> {
        let [Some(base_map), Some(our_map), Some(their_map)] = sides.map(Container::to_map) else {
            return None;
        };
        let maps = [&base_map, &our_map, &their_map];
        let ordering_side = self.merge_key_order(pointer, sides, maps);
        let ordered_members = interleave_members(
            ordering_side.select(sides),
            ordering_side.select(maps),
            ordering_side.opposite().select(sides),
        );
        let mut merged = Vec::new();
        for member in ordered_members {
            let values = maps.map(|map| map.get(&*member.key).copied());
            let merged_value = match merge_trivially(values) {
                Some(value) => value.map(Cow::from),
                None => self.merge_value(&join_pointer(pointer, &member.key), values),
            };
            if let Some(value) = merged_value {
                merged.push(Member {
                    value,
                    ..member.clone()
                });
            }
        }
        Some(merged)
    }

    /// Returns the side whose order of the common keys the result has. Order can be significant,
    /// as in the `exports` of a `package.json`.
    fn merge_key_order(
        &mut self,
        pointer: &str,
        sides: Sides<&Container>,
        maps: Sides<&HashMap<&str, &str>>,
    ) -> Side {
        let orders = sides.map(|side| {
            let keys = side.members.iter().map(|member| &*member.key);
            keys.filter(|key| maps.iter().all(|map| map.contains_key(*key)))
                .collect::<Vec<_>>()
        });
        match merge_trivially(orders.each_ref()) {
            Some(order) if order == Side::Ours.select(orders.each_ref()) => Side::Ours,
            Some(_) => Side::Theirs,
            None => {
                let object_pointer = if pointer.is_empty() { "/" } else { pointer };
                let location = ConflictLocation::KeyOrder(object_pointer.to_owned());
                let quotes = orders.map(|keys| quote_bytes(keys.join(", ").as_bytes()));
                self.record_conflict(Some(location), quotes)
            }
        }
    }

    /// Returns `None` for an array of numbers, or if a conflict spans other than one element.
    fn merge_arrays<'a>(
        &mut self,
        pointer: &str,
        sides: Sides<&'a Container>,
    ) -> Option<Vec<Member<'a>>> {
        let elements = sides.map(|side| side.members.as_slice());
        // An array of numbers is a vector or a colour, whose elements are identified by index.
        if elements[0].first().is_some_and(is_number) {
            return None;
        }
        let canonical_elements: Sides<Vec<_>> = elements.map(|side| {
            side.iter()
                .map(|element| canonicalize(&element.value))
                .collect()
        });
        let regions = compute_regions(canonical_elements.each_ref().map(Vec::as_slice), has_new_id);
        for region in &regions {
            if let Region::Conflicting(ranges) = region
                && ranges.iter().any(|range| range.len() != 1)
            {
                return None;
            }
        }
        let mut merged = Vec::new();
        for region in regions {
            match region {
                Region::Merged(side, range) => {
                    merged.extend_from_slice(&side.select(elements)[range])
                }
                Region::Conflicting(ranges) => {
                    let versions = slice_sides(elements, &ranges).map(|slice| &slice[0]);
                    let element_pointer = format!("{pointer}/{}", Side::Ours.select(ranges).start);
                    let texts = versions.map(|element| &*element.value);
                    let merged_value = if has_same_identity(texts) {
                        self.merge_value(&element_pointer, texts.map(Some))
                    } else {
                        self.merge_atomic_value(&element_pointer, texts.map(Some))
                    };
                    if let Some(value) = merged_value {
                        merged.push(Member {
                            value,
                            ..Side::Ours.select(versions).clone()
                        });
                    }
                }
            }
        }
        Some(merged)
    }
}

/// Returns the members of `primary` in order. Each member that only `secondary` has is inserted
/// after the common member that precedes it there.
fn interleave_members<'a, 'text>(
    primary: &'a Container<'text>,
    primary_map: &HashMap<&str, &str>,
    secondary: &'a Container<'text>,
) -> Vec<&'a Member<'text>> {
    let mut insertions_after = HashMap::<Option<&str>, Vec<&Member>>::new();
    let mut previous_key = None;
    for member in &secondary.members {
        if primary_map.contains_key(&*member.key) {
            previous_key = Some(&*member.key);
        } else {
            insertions_after
                .entry(previous_key)
                .or_default()
                .push(member);
        }
    }
    let mut members = insertions_after.remove(&None).unwrap_or_default();
    for member in &primary.members {
        members.push(member);
        members.extend(
            insertions_after
                .remove(&Some(&*member.key))
                .unwrap_or_default(),
        );
    }
    members
}

fn is_number(element: &Member) -> bool {
    element
        .value
        .starts_with(|first: char| first == '-' || first.is_ascii_digit())
}

/// Returns whether an element of `new` has an `id` that no element of `old` has.
fn has_new_id(old: &[Vec<u8>], new: &[Vec<u8>]) -> bool {
    let parse_id = |element: &Vec<u8>| {
        let object = Container::parse_object(str::from_utf8(element).ok()?)?;
        object.get("id").map(str::to_owned)
    };
    let old_ids: HashSet<_> = old.iter().filter_map(parse_id).collect();
    new.iter()
        .filter_map(parse_id)
        .any(|id| !old_ids.contains(&id))
}

/// Returns whether three array elements are versions of one object, according to the first of
/// [`IDENTITY_KEYS`] that any of them has. An equal index does not show that.
fn has_same_identity(texts: Sides<&str>) -> bool {
    let containers = texts.map(|text| Container::parse(text).ok());
    for key in IDENTITY_KEYS {
        let [base, ours, theirs] = containers.each_ref().map(|container| {
            let members = &container.as_ref()?.members;
            let member = members.iter().find(|member| member.key == key)?;
            Some(&*member.value)
        });
        if base.is_some() || ours.is_some() || theirs.is_some() {
            return is_equivalent(base, ours) && is_equivalent(base, theirs);
        }
    }
    false
}
