//! The OpenAPI document. It is made when it is asked for, since it takes several megabytes.

use axum::Json;
use axum::http::Method;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder, Server};

use super::{GUARDED, OPEN, State, access, error};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Heddle", description = "Collects and moves data without overloading anything it touches."),
    components(schemas(heddle_model::ProblemDocument, heddle_model::RunStatus)),
    security(("token" = []))
)]
struct Document;

pub(super) async fn document(api: State) -> Json<OpenApi> {
    let mut document = <Document as utoipa::OpenApi>::openapi();
    GUARDED.iter().chain(OPEN).for_each(|routes| document.merge(routes().into_openapi()));
    Json(completed(document, &api.base_path))
}

/// Adds what holds for every route.
fn completed(mut document: OpenApi, base: &str) -> OpenApi {
    document.servers = Some(vec![Server::new(format!("{base}/api/v1"))]);
    let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = Content::new(Some(Ref::from_schema_name("ProblemDocument")));
    let problem = ResponseBuilder::new().description("What went wrong").content(error::PROBLEM_JSON, problem).build();
    for (route, path) in &mut document.paths.paths {
        let operations = [
            (Method::GET, &mut path.get),
            (Method::PUT, &mut path.put),
            (Method::POST, &mut path.post),
            (Method::DELETE, &mut path.delete),
        ];
        for (method, operation) in operations {
            let Some(operation) = operation else { continue };
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
            let scopes = access::scopes_for(&method, route)
                .iter()
                .map(|scope| SecurityRequirement::new("token", [scope.name()]));
            // An open route has said so itself.
            operation.security =
                operation.security.take().or(Some(scopes.collect()).filter(|any: &Vec<_>| !any.is_empty()));
        }
    }
    document
}
