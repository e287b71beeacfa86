# shellcheck shell=bash
# Sourced by the scripts: moves to the repository's root, and finds or installs what they need.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
cache="${XDG_CACHE_HOME:-$HOME/.cache}/heddle"

say() { printf '\n==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# need_package PACKAGE TEST...: installs a Debian package unless the test passes.
need_package() {
  local package=$1 as_root=()
  shift
  "$@" && return
  has apt-get || die "install $package, then try again"
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  say "Installing $package"
  [ -n "${apt_is_fresh:-}" ] || "${as_root[@]}" apt-get update -qq
  apt_is_fresh=1
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package" >/dev/null
}

rust_builds_the_app() {
  has cargo && has rustc && [ -d "$(rustc --print target-libdir --target wasm32-unknown-unknown 2>/dev/null)" ]
}

# Puts a Rust with the WebAssembly target on PATH.
need_rust() {
  need_package build-essential has cc
  rust_builds_the_app && return
  if [ ! -x "$cache/rust/bin/cargo" ]; then
    has rustup && rustup target add wasm32-unknown-unknown 2>/dev/null && rust_builds_the_app && return
    has micromamba || die "install Rust 1.95 or later with the target wasm32-unknown-unknown (see https://rustup.rs)"
    say "Installing Rust into $cache/rust"
    micromamba create -y -q -p "$cache/rust" -c conda-forge rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 >&2
  fi
  export PATH="$cache/rust/bin:$PATH"
}

need_browser() {
  need_package chromium has chromium
  need_package npm has npm
  [ e2e/node_modules/.package-lock.json -nt e2e/package-lock.json ] || (cd e2e && npm ci --no-audit --no-fund --loglevel=error)
}

# Prints the folder of PostgreSQL's server programs.
postgres_programs() {
  local initdb
  initdb=$(command -v initdb || find /usr/lib/postgresql -name initdb 2>/dev/null | sort -V | tail -n 1)
  [ -n "$initdb" ] && dirname "$initdb"
}

has_postgres() { postgres_programs >/dev/null; }

# Prints MariaDB's server program, which Debian keeps off a user's PATH.
mariadb_server() { PATH="$PATH:/usr/sbin" command -v mariadbd; }

has_mariadb() { mariadb_server >/dev/null && has mariadb-install-db; }

# Debian has no MySQL, so it comes from conda-forge. Sets mysql_server to its server program.
need_mysql() {
  mysql_server=${HEDDLE_TEST_MYSQLD:-$cache/mysql/bin/mysqld}
  [ -x "$mysql_server" ] && return
  [ -z "${HEDDLE_TEST_MYSQLD:-}" ] || die "HEDDLE_TEST_MYSQLD names no program: $mysql_server"
  has micromamba || die "the tests need MySQL 8.4: install micromamba (see https://mamba.readthedocs.io), with which" \
    "this script fetches it, or set HEDDLE_TEST_MYSQLD to the path of a mysqld"
  say "Installing MySQL into $cache/mysql"
  micromamba create -y -q -p "$cache/mysql" -c conda-forge mysql-server=8.4 >&2
}

# The second reader and writer of Parquet.
need_duckdb() {
  export HEDDLE_TEST_DUCKDB=${HEDDLE_TEST_DUCKDB:-$cache/duckdb/bin/duckdb}
  [ -x "$HEDDLE_TEST_DUCKDB" ] && return
  has micromamba || die "the tests need DuckDB: install micromamba, or set HEDDLE_TEST_DUCKDB to the path of a duckdb"
  say "Installing DuckDB into $cache/duckdb"
  micromamba create -y -q -p "$cache/duckdb" -c conda-forge duckdb-cli >&2
}

# Both come from conda-forge, since Debian has no MinIO, and its OpenSSH would start to listen on every address.
need_file_servers() {
  export HEDDLE_TEST_FILE_SERVERS=${HEDDLE_TEST_FILE_SERVERS:-$cache/file-servers/bin}
  [ -x "$HEDDLE_TEST_FILE_SERVERS/minio" ] && [ -x "$HEDDLE_TEST_FILE_SERVERS/sshd" ] && return
  has micromamba || die "the tests need MinIO and OpenSSH: install micromamba, or set HEDDLE_TEST_FILE_SERVERS to a" \
    "folder that has minio, sshd and ssh-keygen"
  say "Installing MinIO and OpenSSH into $cache/file-servers"
  micromamba create -y -q -p "$cache/file-servers" -c conda-forge minio-server openssh >&2
}

# An API that others wrote. Only its version 1 can be written to, and that is on PyPI alone.
need_datasette() {
  export HEDDLE_TEST_DATASETTE=${HEDDLE_TEST_DATASETTE:-$cache/datasette/bin/datasette}
  [ -x "$HEDDLE_TEST_DATASETTE" ] && return
  need_package python3-venv python3 -c 'import ensurepip' 2>/dev/null
  say "Installing Datasette into $cache/datasette"
  python3 -m venv "$cache/datasette"
  "$cache/datasette/bin/pip" install -q datasette==1.0a19 >&2
}
