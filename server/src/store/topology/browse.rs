//! Reading the graph, for the Explorer and for pipelines.

use anyhow::Result;
use heddle_model::{Ci, Neighbor, Page, Relationship, TopologyCounts};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Arguments, AssertSqlSafe, FromRow};

use super::{CiNumber, Graph, ci_id, ci_number, signed};

#[derive(Clone, Default)]
pub struct CiFilter {
    pub kind: Option<String>,
    /// An ID, or text that a value contains, in any letter case.
    pub search: Option<String>,
    /// Only CIs with a higher ID. Unlike an offset, this is as quick on the last page as on the first.
    pub after: Option<CiNumber>,
}

#[derive(Clone, Default)]
pub struct RelationshipFilter {
    pub kind: Option<String>,
    pub from: Option<CiNumber>,
    pub to: Option<CiNumber>,
    /// Only relationships that sort after this one: from, type, to.
    pub after: Option<(CiNumber, String, CiNumber)>,
}

/// A `from` clause with its conditions. Numbers are written into it, and text is bound.
struct Selection {
    sql: String,
    texts: Vec<String>,
}

impl Selection {
    fn of(table: &str) -> Self {
        Self { sql: format!("{table} where true"), texts: Vec::new() }
    }

    fn and(&mut self, condition: &str, text: Option<&str>) {
        // PostgreSQL refuses NUL in text, and nothing that is compared here has one.
        if text.is_some_and(|text| text.contains('\0')) {
            return self.sql += " and false";
        }
        self.texts.extend(text.map(str::to_owned));
        self.sql += &format!(" and {}", condition.replace('?', &format!("${}", self.texts.len())));
    }
}

impl CiFilter {
    fn selection(&self) -> Selection {
        let mut selection = Selection::of("cis");
        self.kind.iter().for_each(|kind| selection.and("type = ?", Some(kind)));
        self.after.iter().for_each(|after| selection.and(&format!("id > {after}"), None));
        match self.search.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(|text| (ci_number(text), text))
        {
            Some((Some(id), _)) => selection.and(&format!("id = {id}"), None),
            Some((None, text)) => {
                let lower: String = text.chars().flat_map(char::to_lowercase).collect();
                let escaped = lower.replace('!', "!!").replace('%', "!%").replace('_', "!_");
                selection.and("words like ? escape '!'", Some(&format!("%{escaped}%")));
            }
            None => {}
        }
        selection
    }
}

impl RelationshipFilter {
    fn selection(&self) -> Selection {
        let mut selection = Selection::of("relationships");
        self.kind.iter().for_each(|kind| selection.and("type = ?", Some(kind)));
        self.from.iter().for_each(|from| selection.and(&format!("from_ci = {from}"), None));
        self.to.iter().for_each(|to| selection.and(&format!("to_ci = {to}"), None));
        if let Some((from, kind, to)) = &self.after {
            selection.and(&format!("(from_ci, type, to_ci) > ({from}, ?, {to})"), Some(kind));
        }
        selection
    }

    /// The sort order of the index that serves this filter.
    fn order(&self) -> &'static str {
        if self.to.is_some() && self.after.is_none() { "to_ci, type, from_ci" } else { "from_ci, type, to_ci" }
    }
}

fn ci((id, kind, attributes): (i64, String, String)) -> Result<Ci> {
    Ok(Ci { id: ci_id(id), kind, attributes: serde_json::from_str(&attributes)? })
}

impl Graph {
    async fn read<T>(&self, columns: &str, selection: Selection, tail: &str) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        let mut arguments = AnyArguments::default();
        selection.texts.into_iter().try_for_each(|text| arguments.add(text)).map_err(anyhow::Error::from_boxed)?;
        let select = AssertSqlSafe(format!("select {columns} from {} {tail}", selection.sql));
        Ok(sqlx::query_as_with(select, arguments).persistent(false).fetch_all(&self.store.readers).await?)
    }

    async fn count(&self, selection: Selection) -> Result<u64> {
        Ok(self.read::<(i64,)>("count(*)", selection, "").await?.iter().map(|(count,)| count.unsigned_abs()).sum())
    }

    /// In the order of their IDs.
    pub async fn cis(&self, filter: &CiFilter, offset: u64, limit: u64) -> Result<Vec<Ci>> {
        let tail = format!("order by id limit {} offset {}", signed(limit), signed(offset));
        self.read("id, type, attributes", filter.selection(), &tail).await?.into_iter().map(ci).collect()
    }

    pub async fn count_cis(&self, filter: &CiFilter) -> Result<u64> {
        self.count(filter.selection()).await
    }

    /// The CIs among `ids` that exist.
    pub async fn cis_by_id(&self, ids: &[CiNumber]) -> Result<Vec<Ci>> {
        let (mut selection, listed) = (Selection::of("cis"), Vec::from_iter(ids.iter().map(|id| format!(", {id}"))));
        selection.and(&format!("id in (0{})", listed.concat()), None);
        self.read("id, type, attributes", selection, "order by id").await?.into_iter().map(ci).collect()
    }

    pub async fn ci(&self, id: CiNumber) -> Result<Option<Ci>> {
        Ok(self.cis_by_id(&[id]).await?.pop())
    }

    pub async fn relationships(
        &self,
        filter: &RelationshipFilter,
        offset: u64,
        limit: u64,
    ) -> Result<Vec<Relationship>> {
        let tail = format!("order by {} limit {} offset {}", filter.order(), signed(limit), signed(offset));
        let relationship = |(from, kind, to, attributes): (i64, String, i64, String)| {
            Ok(Relationship { kind, from: ci_id(from), to: ci_id(to), attributes: serde_json::from_str(&attributes)? })
        };
        let rows = self.read("from_ci, type, to_ci, attributes", filter.selection(), &tail).await?;
        rows.into_iter().map(relationship).collect()
    }

    pub async fn count_relationships(&self, filter: &RelationshipFilter) -> Result<u64> {
        self.count(filter.selection()).await
    }

    /// A CI's neighbors: first by its outgoing relationships, then by its incoming ones.
    pub async fn neighbors(
        &self,
        id: CiNumber,
        kind: Option<String>,
        offset: u64,
        limit: u64,
    ) -> Result<Page<Neighbor>> {
        let outward = RelationshipFilter { kind: kind.clone(), from: Some(id), ..RelationshipFilter::default() };
        let inward = RelationshipFilter { kind, to: Some(id), ..RelationshipFilter::default() };
        let leading_out = self.count_relationships(&outward).await?;
        let total = leading_out + self.count_relationships(&inward).await?;
        let mut relationships = self.relationships(&outward, offset, limit).await?;
        let room = limit - relationships.len() as u64;
        relationships.extend(self.relationships(&inward, offset.saturating_sub(leading_out), room).await?);

        let own = ci_id(id);
        let far_end = |link: &Relationship| if link.from == own { link.to.clone() } else { link.from.clone() };
        let ends = Vec::from_iter(relationships.iter().filter_map(|link| ci_number(&far_end(link))));
        let cis = self.cis_by_id(&ends).await?;
        let neighbor = |relationship: Relationship| {
            let end = far_end(&relationship);
            Some(Neighbor { ci: cis.iter().find(|ci| ci.id == end)?.clone(), relationship })
        };
        Ok(Page::new(relationships.into_iter().filter_map(neighbor).collect(), offset, total))
    }

    pub async fn counts(&self) -> Result<TopologyCounts> {
        let by_type = async |table| {
            let rows: Vec<(String, i64)> = self.read("type, count(*)", Selection::of(table), "group by type").await?;
            anyhow::Ok(rows.into_iter().map(|(kind, count)| (kind, count.unsigned_abs())).collect())
        };
        Ok(TopologyCounts { cis: by_type("cis").await?, relationships: by_type("relationships").await? })
    }
}
