//! Builds the browser app for WebAssembly, and lists it with `public/` and `style/` for the binary to embed.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

const TARGET: &str = "wasm32-unknown-unknown";

fn main() -> Result<()> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Work on the server alone is much quicker without the app.
    println!("cargo::rerun-if-env-changed=HEDDLE_WITHOUT_APP");
    let with_app = env::var_os("HEDDLE_WITHOUT_APP").is_none();
    let app_inputs: &[&str] =
        if with_app { &["app", "shared/model/src", "shared/engine/src", "Cargo.lock"] } else { &[] };
    for input in ["public", "style"].iter().chain(app_inputs) {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    // OUT_DIR is TARGET_DIR/PROFILE/build/PACKAGE/out.
    let profile_dir = out.ancestors().nth(3).context("OUT_DIR is not inside a target folder")?;
    let (is_release, is_dist) = (env::var("PROFILE")? == "release", profile_dir.ends_with("dist"));
    let (app_profile, gzip_level, brotli_level) = match (is_dist, is_release) {
        (true, _) => ("app-dist", 9, 11),
        (false, true) => ("app", 6, 5),
        (false, false) => ("dev", 0, 0),
    };

    let mut assets =
        vec![("app.css".to_owned(), files(&root.join("style"))?.into_iter().flat_map(|(_, css)| css).collect())];
    if with_app {
        let bound = out.join("bound");
        wasm_bindgen_cli_support::Bindgen::new()
            .input_path(build_app(&root, &profile_dir.with_file_name("app"), app_profile)?)
            .web(true)?
            .out_name("app")
            .remove_name_section(true)
            .generate(&bound)?;
        for name in ["app.js", "app_bg.wasm"] {
            assets.push((name.to_owned(), fs::read(bound.join(name))?));
        }
    }
    assets.extend(files(&root.join("public"))?);

    let mut list = String::new();
    for (name, bytes) in assets {
        let mut packed = GzEncoder::new(Vec::new(), Compression::new(gzip_level));
        packed.write_all(&bytes)?;
        let mut smaller = brotli::CompressorWriter::new(Vec::new(), 1 << 16, brotli_level, 22);
        smaller.write_all(&bytes)?;
        let [gzip, brotli] = ["gz", "br"].map(|extension| out.join(format!("{name}.{extension}")));
        fs::write(&gzip, packed.finish()?)?;
        fs::write(&brotli, smaller.into_inner())?;
        list += &format!(
            "Asset {{ name: {name:?}, gzip: include_bytes!({gzip:?}), brotli: include_bytes!({brotli:?}) }},\n"
        );
    }
    Ok(fs::write(out.join("assets.rs"), format!("&[{list}]"))?)
}

/// It needs a target folder of its own, since the outer build holds the lock on the usual one.
fn build_app(root: &Path, target_dir: &Path, profile: &str) -> Result<PathBuf> {
    let status = Command::new(env::var("CARGO")?)
        .current_dir(root)
        .args(["build", "--package", "heddle-app", "--target", TARGET, "--profile", profile, "--target-dir"])
        .arg(target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "--cfg=erase_components")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    ensure!(status.success(), "the app did not build; it needs the Rust target {TARGET}, which scripts/run installs");
    Ok(target_dir.join(TARGET).join(if profile == "dev" { "debug" } else { profile }).join("heddle_app.wasm"))
}

/// The files of a folder, in name order.
fn files(folder: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        files.push((entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?));
    }
    files.sort();
    Ok(files)
}
