use std::collections::BTreeMap;

use super::groups::{Auth, Cursor, TypeHints};
use super::{BLANK, Connector};
use crate::Positive;
use crate::check::Check;
use crate::keys::{Context, Entry, Form, Keys, Syntax, choices, keys};

pub static CONNECTOR: Connector = Connector {
    name: "http",
    label: "HTTP API",
    about: "Reads JSON, page by page, and sends rows as requests. [APIs](apis.md) says how.",
    source: Source::declared,
    origin: Origin::declared,
    destination: Destination::declared,
    lookup: Lookup::declared,
    is_remote: true,
    logins: &["basic", "bearer", "oauth"],
    takes_params: true,
    takes_rows: true,
    ..BLANK
};

pub(crate) const SCHEMES: &[&str] = &["https://", "http://"];

keys! {
    pub struct Source {
        /// Each pipeline adds its `path` to this.
        url: String = key("URL").url(SCHEMES).placeholder("https://example.com/api")
            .hint("Each pipeline adds its path to this."),
        /// How Heddle logs in.
        auth: Option<Auth> = key("Login"),
        /// Sent with every request.
        headers: BTreeMap<String, String> = key("Headers").headers()
            .hint("Values are stored encrypted and never shown again. \
                `Bearer ${NAME}` reads the server's environment instead."),
        /// A PEM file whose authorities are trusted beside the system's.
        ca_file: Option<String> = key("CA File").expands()
            .hint("Optional. A PEM file with a private authority, trusted beside the system's."),
        /// A PEM file with the certificate that Heddle shows to the API, and with its key unless `client_key` is set.
        client_cert: Option<String> = key("Client Certificate").expands().hint("Optional. A PEM file."),
        /// A PEM file with that certificate's private key.
        client_key: Option<String> = key("Client Key").beside().expands().hint("Its key, if that is in another file.")
            .only_if(|at| at.read::<Source>().client_cert.is_some(), "needs a `client_cert`"),
    }

    pub struct Origin {
        request: Request = group(),
        cursor: Cursor = group(),
        hints: TypeHints = group(),
    }

    /// Asks for a list of rows.
    pub struct Request {
        /// Added to the source's URL: a template over the `params`, `scheduled_time`, `last_measurement_time` and
        /// `cursor`, or in `each` over the row.
        path: Option<String> = key("Path").code().placeholder("/accounts").rule(path)
            .hint("Added to the source's URL. It may hold `{{ cursor }}`, `{{ scheduled_time }}` and parameters."),
        /// Blank: `GET`, or `POST` with a `body`.
        method: Option<ReadMethod> = key("Method").blank("GET, or POST with a body"),
        /// A template like `path`, whose values are written as JSON. `page` is the page's token, number or offset; a
        /// token is NULL at first.
        body: Option<String> = key("Body").entry(Entry::Verbatim).code().lines(2)
            .hint("For a search or GraphQL. `{{ page }}` is the token, number or offset of the page."),
        /// A JSON pointer to the rows. Blank: the whole reply.
        rows: Option<String> = key("Rows At").pointer().placeholder("/data")
            .hint("A JSON pointer to the rows. Blank means the whole document."),
        /// How the API says that it has more rows. Blank: one reply is all that is read.
        paginate: Option<Paginate> = key("Pages").rule(page_parameter),
    }

    /// Asks an API for each row's children, and makes a row of each. A row without any is dropped.
    pub struct Each {
        /// An HTTP source.
        source: String = key(""),
        request: Request = group().each(|key| match key.name {
            "path" => key.inserts(Syntax::Template).placeholder("/customers/{{ id }}/invoices")
                .hint("Added to the source's URL. Values are percent-encoded."),
            "body" => key.inserts(Syntax::Template),
            _ => key,
        }),
        /// The column that gets the child.
        into: String = key("Into Column").code().required(": the column that gets each child")
            .hint("Gets the child. A later `flatten` makes columns of it."),
    }

    pub struct Paginate {
        /// By the `Link` header, by a URL or a token in the reply, by a value of the last row, or by counting pages or rows.
        kind: PaginateKind = tag("Pages").blank("None: one reply"),
        /// A JSON pointer to the next page's URL or token. For `last_row` it starts in that row.
        next: Option<String> = key("Next Page At").pointer().placeholder("/meta/next")
            .adapt(|at, form| match paging(at) {
                PaginateKind::LastRow => (form.placeholder, form.hint) = ("/id".into(), "A JSON pointer into the last row.".into()),
                _ => form.hint = "A JSON pointer into the reply.".into(),
            })
            .only_if(
                |at| paging(at) == PaginateKind::NextUrl || paging(at).has_token(),
                "applies to the kinds `next_url`, `token` and `last_row` only"

            )
            .rule(|check| {
                let message = "is required: a JSON pointer to the next page's URL or token, such as /meta/next";
                check.error_if(check.text().is_none(), message);
            }),
        /// The query parameter that carries the token, the page number or the offset. Blank: none if `body` has
        /// `page`, and otherwise `page` or `offset`; a token then requires it.
        param: Option<String> = key("Page Parameter").beside().code().hint("Added to the query string.")
            .adapt(|at, form| by_paging(at, form, "page", "offset"))
            .only_if(
                |at| is_counted(at) || paging(at).has_token(),
                "applies to the kinds `token`, `last_row`, `page` and `offset` only"
            ),
        /// The first page's number or offset. Blank: 1 for a page, 0 for an offset.
        start: Option<u32> = key("Start At").beside().adapt(|at, form| by_paging(at, form, "1", "0"))
            .only_if(is_counted, "applies to the kinds `page` and `offset` only"),
        /// A JSON pointer to a flag that is false on the last page.
        more: Option<String> = key("More At").pointer().placeholder("Optional, such as /has_more")
            .hint("A JSON pointer to a flag that is false on the last page."),
    }

    pub struct Destination {
        /// Blank: `POST`.
        method: Option<Method> = key("Method").default("POST", "POST"),
        /// Rows to a request; templates then see `rows` in the place of columns. Blank: one row, not in an array.
        batch_size: Option<Positive> = key("Batch Size").beside().placeholder("One row").hint("Rows to a request."),
        /// Added to the source's URL: a template over the row, whose values are percent-encoded.
        path: Option<String> = key("Path").inserts(Syntax::Template).placeholder("/contacts/{{ id }}").rule(path)
            .hint("Added to the source's URL. Values are percent-encoded.").adapt(offer_batch),
        /// A template whose values are written as JSON. `""` sends none. Blank: the row as an object, or a batch as
        /// an array.
        body: Option<String> = key("Body").entry(Entry::Symbol).lines(3).inserts(Syntax::Template).adapt(body_field),
        /// How the reply says which rows were taken. Blank: a 2xx stands for all rows of the request.
        results: Option<Results> = key("Results"),
    }

    /// The items of a reply, each of which answers one row. A row with no item has failed.
    pub struct Results {
        /// A JSON pointer to the items. An object there is one item. Blank: the whole reply.
        rows: Option<String> = key("Results At").pointer().placeholder("/results")
            .hint("If the reply has an item for each row: a JSON pointer to them. A row with no item has failed."),
        /// A column whose value the row's item, or an object in it, has under the same name. Set it if the API may skip
        /// or reorder items.
        /// Blank: items answer rows by position.
        matched_by as "match": Option<String> = key("Match By").beside().code().placeholder("By position")
            .hint("A column whose value the row's item has too.").valid(is_filled, EMPTY),
        /// An expression over the item's keys, and `item` for all of it, which is true if its row has failed.
        /// Blank: a row that has an item is written.
        failed: Option<String> = key("Failed If").code().placeholder("status == 'error'")
            .hint("An expression over the item.").valid(is_filled, EMPTY)
            .required_if(
                |at| at.read::<Results>().error.is_some(),
                " with `error`: an expression such as status == 'error'"
            ),
        /// Such an expression for the failed row's message. Blank: the item itself.
        error: Option<String> = key("Cause").beside().code().placeholder("message")
            .hint("An expression over the item. Blank shows all of it.").valid(is_filled, EMPTY),
    }

    pub struct Lookup {
        /// Added to the source's URL for a `GET`: a template over the row.
        path: String = key("Path").inserts(Syntax::Template).placeholder("/accounts/{{ account_id }}").required("")
            .rule(path),
        /// A JSON pointer to the part of the reply that is wanted. Blank: all of it.
        rows: Option<String> = key("Found At").pointer()
            .hint("A JSON pointer into the reply, such as `/data`. Blank means all of it."),
    }
}

choices! {
    #[derive(Default)]
    pub enum PaginateKind {
        #[default]
        Link = "link": "By the Link header",
        NextUrl = "next_url": "By a URL in the reply",
        Token = "token": "By a token in the reply",
        LastRow = "last_row": "By a value of the last row",
        Page = "page": "By page number",
        Offset = "offset": "By offset",
    }

    pub enum ReadMethod {
        Get = "GET": "GET",
        Post = "POST": "POST",
        Put = "PUT": "PUT",
        Patch = "PATCH": "PATCH",
        Delete = "DELETE": "DELETE",
    }

    pub enum Method {
        Post = "POST": "POST",
        Put = "PUT": "PUT",
        Patch = "PATCH": "PATCH",
        Delete = "DELETE": "DELETE",
    }
}

/// What a `body` calls the page's token, number or offset.
pub const PAGE: &str = "page";

impl PaginateKind {
    pub fn has_token(self) -> bool {
        matches!(self, Self::Token | Self::LastRow)
    }
}

impl Request {
    /// Whether a tag of its `body` has this name. The braces of JSON and GraphQL make no tags.
    pub fn body_has(&self, name: &str) -> bool {
        let body = self.body.as_deref().unwrap_or_default();
        let tags = [("{{", "}}"), ("{%", "%}")]
            .into_iter()
            .flat_map(|(open, close)| body.split(open).skip(1).filter_map(move |rest| rest.split(close).next()));
        tags.flat_map(|tag| tag.split(|c: char| !c.is_alphanumeric() && c != '_')).any(|word| word == name)
    }
}

fn page_parameter(check: &mut Check<'_, '_>) {
    let request: Request = check.at.read();
    if request.paginate.as_ref().is_some_and(|own| own.kind.has_token() && own.param.is_none())
        && !request.body_has(PAGE)
    {
        let message = "is required: the query parameter that carries the token, unless `body` has `{{ page }}`";
        check.error_at("paginate.param", message);
    }
}

const EMPTY: &str = "must not be empty";

fn is_filled(text: &str) -> bool {
    !text.trim().is_empty()
}

fn paging(at: &Context<'_>) -> PaginateKind {
    at.read::<Paginate>().kind
}

fn is_counted(at: &Context<'_>) -> bool {
    matches!(paging(at), PaginateKind::Page | PaginateKind::Offset)
}

fn by_paging(at: &Context<'_>, form: &mut Form, page: &str, offset: &str) {
    match paging(at) {
        PaginateKind::Page => form.placeholder = page.into(),
        PaginateKind::Offset => form.placeholder = offset.into(),
        _ => {}
    }
}

/// The templates of a batch see `rows`, and no columns.
fn offer_batch(at: &Context<'_>, form: &mut Form) {
    form.names = at.read::<Destination>().batch_size.map(|_| vec!["rows".to_owned()]);
}

fn body_field(at: &Context<'_>, form: &mut Form) {
    offer_batch(at, form);
    let blank = if form.names.is_some() { "the batch as an array" } else { "the row as an object" };
    form.hint = format!("A template whose values are written as JSON. Blank sends {blank}, and `\"\"` nothing.");
}

fn path(check: &mut Check<'_, '_>) {
    let Some(path) = check.text() else { return };
    if SCHEMES.iter().any(|scheme| path.starts_with(scheme)) {
        check.error("must be a path below the source's URL, such as /accounts");
    }
    if let Some(name) = foreign_placeholder(path) {
        check.warning(format!("is sent as it is; for the value of `{name}`, write {{{{ {name} }}}}"));
    }
}

/// The name in a part such as `{id}` or `:id`, as the manuals of APIs write them.
fn foreign_placeholder(path: &str) -> Option<&str> {
    let mut names = path
        .split(['/', '?', '&', '='])
        .filter_map(|part| part.strip_prefix(':').or_else(|| part.strip_prefix('{')?.strip_suffix('}')));
    names.find(|name| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_'))
}
