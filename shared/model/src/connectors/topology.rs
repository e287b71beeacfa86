use std::collections::{BTreeMap, BTreeSet};

use super::{BLANK, Connector};
use crate::check::{Check, check_relationship_type, nearest};
use crate::keys::{Context, Form, KeyType, Keys, Syntax, Type, keys};
use crate::{ChangeAction, CiType, Kind, TOPOLOGY};

pub static CONNECTOR: Connector = Connector {
    name: TOPOLOGY,
    label: "The topology",
    about: "The built-in source `topology` can be [read](topology.md#reading-the-graph). A pipeline that writes to it \
        is an [enrichment](topology.md#enrichments).",
    origin: Origin::declared,
    destination: Destination::declared,
    noun: Some("the topology"),
    ..BLANK
};

/// Of CIs and relationships together.
const MAX_TEMPLATES: usize = 200;

keys! {
    pub struct Origin {
        /// Blank: `cis`.
        table: Option<String> = key("Read")
            .choices(&[("cis", "CIs"), ("relationships", "Relationships")]).default("cis", "CIs")
            .valid(|table| matches!(table, "cis" | "relationships"), "must be `cis` or `relationships`"),
        /// Only the CIs, or the relationships, of this type. Blank: all.
        kind as "type": Option<String> = key("Of Type").code().placeholder("Any").blank("Any")
            .adapt(|at, form| if !at.read::<Origin>().reads_relationships() { offer_ci_types(at, form) })
            .rule(|check| match check.at.read::<Origin>().reads_relationships() {
                true => check.text().into_iter().for_each(|_| relationship_type(check)),
                false => check.reference(Kind::CiTypes),
            }),
    }

    pub struct Destination {
        /// The CIs that each row gives.
        cis: Vec<CiTemplate> = key("").required(": the CIs that each row gives").rule(cis),
        /// The relationships between those.
        relationships: Vec<RelationshipTemplate> = key("").rule(ends),
        /// One bad item fails its whole bulk.
        strict: bool = key("Strict").hint("One bad item fails its whole bulk. Otherwise it is logged and skipped."),
    }

    /// One of the CIs that an enrichment makes of each row.
    pub struct CiTemplate {
        /// The CI's type. It is required, unless `id` is set.
        kind as "type": Option<String> = key("Type").blank("Choose…").adapt(offer_ci_types)
            .required_if(is_create, "")
            .required_if(|at| at.read::<CiTemplate>().id.is_none(), ", unless `id` is set")
            .rule(|check| check.reference(Kind::CiTypes)),
        /// Blank: `create`.
        action: ChangeAction = key("Action").beside().default("create", "Create or merge"),
        /// Names and their expressions.
        attributes: BTreeMap<String, String> = key("Attributes").pairs("attribute").inserts(Syntax::Expression)
            .adapt(identification_hint).rule(attributes),
        /// What the `from` and `to` of relationships call it.
        handle as "ref": Option<String> = key("Ref").code().hint("What relationships call it."),
        /// An expression. A row that does not make it true gives neither this CI nor its relationships.
        when: Option<String> = key("Only When").beside().code().placeholder("Always").hint("An expression.")
            .valid(is_expression, NO_EXPRESSION),
        /// An expression for a stored CI's ID, in the place of identification.
        id: Option<String> = key("ID").beside().code().valid(is_expression, NO_EXPRESSION)
            .hint("An expression. With it, nothing else need identify the CI.")
            .only_if(
                |at| !is_create(at),
                "does not apply to a create; set `action` to `update`, `delete` or `reference`"
            ),
    }

    /// One of the relationships that an enrichment makes of each row.
    pub struct RelationshipTemplate {
        /// Such as `runs_on`.
        kind as "type": String = key("Type").code().placeholder("runs_on").adapt(suggest_relationship_types)
            .required("").rule(relationship_type),
        /// Blank: `create`.
        action: ChangeAction = key("Action").beside().default("create", "Create or merge"),
        /// The `ref` of the CI that it leads from.
        from: String = key("From").beside().blank("Choose…").adapt(offer_refs),
        /// The `ref` of the CI that it leads to.
        to: String = key("To").beside().blank("Choose…").adapt(offer_refs),
        /// Names and their expressions.
        attributes: BTreeMap<String, String> = key("Attributes").pairs("attribute").inserts(Syntax::Expression)
            .rule(attributes),
        /// An expression. A row that does not make it true does not give this relationship.
        when: Option<String> = key("Only When").code().placeholder("Always").hint("An expression.")
            .valid(is_expression, NO_EXPRESSION),
    }
}

impl KeyType for ChangeAction {
    fn kind() -> Type {
        Type::Choice(vec![
            ("create", "Create or merge"),
            ("update", "Update"),
            ("delete", "Delete"),
            ("reference", "Reference: only identify"),
        ])
    }
}

impl Origin {
    /// In the place of CIs.
    pub fn reads_relationships(&self) -> bool {
        self.table.as_deref() == Some("relationships")
    }
}

fn offer_ci_types(at: &Context<'_>, form: &mut Form) {
    form.offer(at.config.ci_types.keys().map(|name| (name, name)));
}

fn offer_refs(at: &Context<'_>, form: &mut Form) {
    form.offer(at.draft["to"]["cis"].as_array().into_iter().flatten().filter_map(|ci| {
        let CiTemplate { handle, kind, .. } = CiTemplate::read(ci.as_object()?);
        let label = format!("{}{}", handle.as_ref()?, kind.map(|kind| format!(" ({kind})")).unwrap_or_default());
        Some((handle?, label))
    }));
}

fn suggest_relationship_types(at: &Context<'_>, form: &mut Form) {
    let within = at.config.ci_types.values().flat_map(|rules| &rules.within);
    form.suggestions = Vec::from_iter(BTreeSet::from_iter(within.map(|within| within.relationship.clone())));
}

fn identification_hint(at: &Context<'_>, form: &mut Form) {
    let rules = at.read::<CiTemplate>().kind.and_then(|kind| at.config.ci_types.get(&kind)).map(CiType::in_words);
    form.hint = rules.map(|rules| format!("It is identified by {rules}.")).unwrap_or_default();
}

fn is_create(at: &Context<'_>) -> bool {
    at.read::<CiTemplate>().action == ChangeAction::Create
}

const NO_EXPRESSION: &str = "needs an expression";

/// The server parses it.
fn is_expression(text: &str) -> bool {
    !text.trim().is_empty()
}

fn attributes(check: &mut Check<'_, '_>) {
    for (name, expression) in check.at.read::<CiTemplate>().attributes {
        if name.trim().is_empty() {
            check.error("has one without a name");
        } else if !is_expression(&expression) {
            check.error_at(&format!("attributes.{name}"), NO_EXPRESSION);
        }
    }
}

fn relationship_type(check: &mut Check<'_, '_>) {
    if let Err(message) = check_relationship_type(check.text().unwrap_or_default()) {
        check.error(message);
    }
}

fn cis(check: &mut Check<'_, '_>) {
    let to: Destination = check.at.read();
    if to.cis.len() + to.relationships.len() > MAX_TEMPLATES {
        return check.error(format!("may have at most {MAX_TEMPLATES} items, with `relationships`"));
    }
    for (index, ci) in to.cis.iter().enumerate() {
        let key = |name: &str| format!("cis.{index}.{name}");
        if ci.handle.is_some() && to.cis[..index].iter().any(|earlier| earlier.handle == ci.handle) {
            check.error_at(&key("ref"), "is that of an earlier CI too");
        }
        let kind = ci.kind.as_deref().filter(|_| ci.id.is_none());
        let Some((kind, rules)) = kind.and_then(|kind| check.at.config.ci_types.get_key_value(kind)) else { continue };

        let is_given = |set: &Vec<String>| set.iter().all(|name| ci.attributes.contains_key(name));
        if !rules.identify_by.is_empty() && !rules.identify_by.iter().any(is_given) {
            let sets = Vec::from_iter(rules.identify_by.iter().map(|set| format!("`{}`", set.join("` and `"))));
            check.warning_at(
                &key("attributes"),
                format!("cannot identify a {kind}, which takes {}", sets.join(", or ")),
            );
        }
        let leads_out = |name: &str| {
            to.relationships.iter().any(|link| link.kind == name && Some(&link.from) == ci.handle.as_ref())
        };
        if let Some(within) = rules.within.as_ref().filter(|within| !leads_out(&within.relationship)) {
            let (link, related) = (&within.relationship, &within.kind);
            let message = format!("cannot be identified without a `{link}` relationship to its {related}");
            check.warning_at(&key("type"), message);
        }
    }
}

fn ends(check: &mut Check<'_, '_>) {
    let to: Destination = check.at.read();
    let refs = Vec::from_iter(to.cis.iter().take(MAX_TEMPLATES).filter_map(|ci| ci.handle.as_deref()));
    for (index, link) in to.relationships.iter().take(MAX_TEMPLATES).enumerate() {
        for (key, end) in [("from", &link.from), ("to", &link.to)] {
            if !refs.contains(&end.as_str()) {
                let hint = match nearest(end, &refs) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "for a stored CI, add one with the action `reference`".to_owned(),
                };
                let message = format!("must be the `ref` of one of the `cis`; {hint}");
                check.error_at(&format!("relationships.{index}.{key}"), message);
            }
        }
    }
}
