//! Cuts a large file between its objects, since the parser takes forty times the memory of the text that it is given.

use std::collections::HashSet;
use std::ops::Range;

use toml::de::DeTable;

const SECTION_BYTES: usize = 128 << 10;

/// Parts of the text that say together what it says. That is all of it in one, unless each is valid TOML and has
/// objects of its own.
pub(super) fn sections(text: &str) -> Vec<Range<usize>> {
    let (mut starts, mut last_object) = (vec![0], Vec::new());
    for (at, _) in text.match_indices("\n[") {
        let object = Vec::from_iter(text[at + 1..].trim_start_matches('[').split(['.', ']', '\n']).take(2));
        if object != last_object && starts.last().is_some_and(|start| at - start >= SECTION_BYTES) {
            starts.push(at);
        }
        last_object = object;
    }
    let cut =
        Vec::from_iter(starts.iter().zip(starts[1..].iter().chain([&text.len()])).map(|(start, end)| *start..*end));
    let mut seen = HashSet::new();
    let mut stands_alone = |section: &Range<usize>| {
        let Ok(tables) = DeTable::parse(&text[section.clone()]) else { return false };
        tables.get_ref().iter().all(|(table, objects)| match objects.get_ref().as_table() {
            Some(objects) => objects.keys().all(|name| seen.insert(format!("{}.{}", table.get_ref(), name.get_ref()))),
            None => table.get_ref() == "include",
        })
    };
    if cut.len() == 1 || cut.iter().all(&mut stands_alone) { cut } else { Vec::from_iter(Some(0..text.len())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_cut_only_where_its_parts_stand_alone() {
        let many =
            String::from_iter((0..9_000).map(|n| format!("[pipelines.p{n}]\n[pipelines.p{n}.from]\nquery = '{n}'\n")));
        assert_eq!(sections(&many).len(), 4);
        for whole in
            [format!("{many}[pipelines.p0.to]"), format!("[a.b]\ntext = \"\"\"\n{many}\"\"\""), format!("{many}oops")]
        {
            assert_eq!(sections(&whole).len(), 1);
        }
    }
}
