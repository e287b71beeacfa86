//! The files of a folder, a bucket or an SFTP server.

use axum::Json;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use futures_util::StreamExt;
use heddle_model::{Kind, MAX_UPLOAD_BYTES, Page, SourceFile};
use heddle_runner::FILE_EXISTS;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::text;
use super::extract::{Paging, Path, Query};
use super::{Api, ApiError, Result, Shared, State};
use crate::runtime::AdHoc;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(list_source_files, upload_source_file))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Folder {
    /// A subfolder. Blank: the source's own.
    folder: Option<String>,
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Upload {
    /// Its name in the source, with any subfolders.
    file: String,
    /// Without it, a file that is there stays, and the answer is 412.
    #[serde(default)]
    replace: bool,
}

fn check_has_files(api: &Api, name: &str) -> Result<()> {
    match api.runtime.catalog().config.source_kind(name) {
        None => Err(ApiError::no_such(Kind::Sources, name)),
        Some(kind) if kind.has_files() => Ok(()),
        Some(_) => Err(ApiError::conflict(format!("`{name}` has no files"))),
    }
}

fn failed(error: heddle_runner::Error) -> ApiError {
    let status = match () {
        () if error.has_code(FILE_EXISTS) => StatusCode::PRECONDITION_FAILED,
        () if error.is_invalid() => StatusCode::BAD_REQUEST,
        () => StatusCode::BAD_GATEWAY,
    };
    ApiError::new(status, error.message)
}

/// What the server sees in one folder of a source: subfolders first, and no hidden files.
#[utoipa::path(get, path = "/sources/{name}/files", tag = "sources", params(("name" = String, Path), Folder, Paging),
    responses((status = 200, body = Page<SourceFile>)))]
async fn list_source_files(
    api: State,
    Path(name): Path<String>,
    Query(Folder { folder }): Query<Folder>,
    paging: Paging,
) -> Result<Json<Page<SourceFile>>> {
    check_has_files(&api, &name)?;
    let (config, runner) = (api.runtime.catalog().config.clone(), api.runtime.runner.clone());
    let folder = String::from_iter(folder.unwrap_or_default().split_terminator('/').flat_map(|part| [part, "/"]));
    let purpose = AdHoc::Other(format!("a list of the files of {name}"));
    let listed = api.runtime.run_ad_hoc(vec![name.clone()], purpose, |host, stop| async move {
        runner
            .with_source(config, &name, (host, stop), |source, context| async move {
                source.browse(&folder, &context).await
            })
            .await
    });
    let mut files = listed.await?.map_err(failed)?;
    files.sort_by(|a, b| (!a.is_folder(), &a.name).cmp(&(!b.is_folder(), &b.name)));
    Ok(Json(paging.of(files, |file| file)))
}

/// Stores the body, of up to 1 GiB, as a file. It appears whole or not at all.
#[utoipa::path(put, path = "/sources/{name}/files", tag = "sources", params(("name" = String, Path), Upload),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 204)))]
async fn upload_source_file(
    api: State,
    Path(name): Path<String>,
    Query(Upload { file, replace }): Query<Upload>,
    request: Request,
) -> Result<StatusCode> {
    check_has_files(&api, &name)?;
    let (config, runner) = (api.runtime.catalog().config.clone(), api.runtime.runner.clone());
    let content = receive(&api, request).await?;
    let purpose = AdHoc::Other(format!("an upload to {name}"));
    let stored = api.runtime.run_ad_hoc(vec![name.clone()], purpose, |host, stop| async move {
        runner
            .with_source(config, &name, (host, stop), |source, context| async move {
                source.put_file(&file, content, replace, &context).await
            })
            .await
    });
    stored.await?.map(|()| StatusCode::NO_CONTENT).map_err(failed)
}

/// All of it is spooled first, so that a slow sender holds no thread of the source.
async fn receive(api: &Api, request: Request) -> Result<std::fs::File> {
    let check_size = |bytes: u64| {
        let refusal = format!("The file is larger than the limit of {} MiB", MAX_UPLOAD_BYTES >> 20);
        if bytes > MAX_UPLOAD_BYTES { Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, refusal)) } else { Ok(()) }
    };
    check_size(text(request.headers(), header::CONTENT_LENGTH.as_str()).and_then(|n| n.parse().ok()).unwrap_or(0))?;
    let no_room = |error| ApiError::new(StatusCode::INSUFFICIENT_STORAGE, format!("The file cannot be kept: {error}"));
    let spool = api.runtime.runner.connectors().environment.scratch_file().map_err(no_room)?;
    let (mut spool, mut chunks, mut bytes) =
        (tokio::fs::File::from_std(spool), request.into_body().into_data_stream(), 0);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, "The upload broke off"))?;
        bytes += chunk.len() as u64;
        check_size(bytes)?;
        spool.write_all(&chunk).await.map_err(no_room)?;
    }
    spool.flush().await.map_err(no_room)?;
    Ok(spool.into_std().await)
}
