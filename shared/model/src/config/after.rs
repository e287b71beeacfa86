//! The names and patterns in a pipeline's `after`.

use super::{Config, Pipeline};

/// In a pattern, `*` stands for any text.
pub fn is_pattern(entry: &str) -> bool {
    entry.contains('*')
}

pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    between.and_then(|left| middle.split('*').try_fold(left, |left, part| Some(left.split_once(part)?.1))).is_some()
}

impl Config {
    /// The pipelines that one entry of `after` stands for. A pattern matches the other elements of the same trigger.
    pub fn named_in_after<'a>(&'a self, own: &'a str, entry: &'a str) -> impl Iterator<Item = &'a String> {
        let (start, is_pattern) = (entry.split('*').next().unwrap_or_default(), is_pattern(entry));
        let trigger = self.pipelines.get(own).map(|pipeline| &pipeline.trigger);
        let from_start = self.pipelines.range::<str, _>((std::ops::Bound::Included(start), std::ops::Bound::Unbounded));
        let alike =
            from_start.take_while(move |(name, _)| if is_pattern { name.starts_with(start) } else { *name == entry });
        let is_meant = move |(name, other): &(&String, &Pipeline)| {
            !is_pattern || *name != own && Some(&other.trigger) == trigger && matches_pattern(entry, name)
        };
        alike.filter(is_meant).map(|(name, _)| name)
    }

    /// The elements that must have succeeded before this one.
    pub fn before<'a>(&'a self, name: &'a str) -> Vec<&'a String> {
        let entries = self.pipelines.get(name).into_iter().flat_map(|pipeline| &pipeline.after);
        let mut names = Vec::from_iter(entries.flat_map(|entry| self.named_in_after(name, entry)));
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Before a pipeline is renamed: those that wait for it by a pattern which the new name escapes then name it.
    pub(super) fn pin_in_after(&mut self, from: &str, to: &str) {
        let escapes = |own: &str, entry: &String| {
            is_pattern(entry) && !matches_pattern(entry, to) && self.named_in_after(own, entry).any(|name| name == from)
        };
        let mended = |(own, pipeline): (&String, &Pipeline)| {
            pipeline.after.iter().find(|entry| escapes(own, entry))?;
            let stays = |entry: &&String| self.named_in_after(own, entry).any(|name| name != from);
            let kept = pipeline.after.iter().filter(stays).cloned();
            Some((own.clone(), Vec::from_iter(kept.chain([from.to_owned()]))))
        };
        for (own, after) in Vec::from_iter(self.pipelines.iter().filter_map(mended)) {
            self.pipelines.entry(own).and_modify(|pipeline| pipeline.after = after);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{Config, Kind, Rename};

    #[test]
    fn a_pattern_matches_the_other_elements_of_its_trigger_also_after_a_rename() {
        let element = |after: &[&str]| json!({"trigger": "t", "after": after});
        let pipelines = json!({
            "raw_a": element(&[]), "raw_b": element(&[]), "raw_elsewhere": {}, "aba": element(&[]),
            "raw_all": element(&["raw_*", "a*b*a"]), "none": element(&["ab*ba"]),
        });
        let mut config: Config = serde_json::from_value(json!({"pipelines": pipelines})).unwrap();
        assert_eq!(config.before("raw_all"), ["aba", "raw_a", "raw_b"]);
        assert!(config.before("none").is_empty());
        config.rename(&Rename { kind: Kind::Pipelines, from: "aba".into(), to: "z".into() });
        assert_eq!(config.pipelines["raw_all"].after, ["raw_*", "z"]);
    }
}
