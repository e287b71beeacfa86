PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE _heddle_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO _heddle_migrations VALUES(1,'heddle','2026-12-29 17:58:02',1,X'bd43bd7b618655c785b5b8aa31ddd33d91d3f50f744c932bce970bf58cad55577ca6f79387d4444a59b10504e5ce18c7',8250252);
CREATE TABLE meta (
    name text primary key,
    value text not null
);
INSERT INTO meta VALUES('id','5f7b64daba55a97c');
CREATE TABLE objects (
    layer text not null,
    kind text not null,
    name text not null,
    version bigint not null,
    body text not null,
    sealed text,
    primary key (layer, kind, name)
);
CREATE TABLE firings (
    trigger_name text primary key,
    body text not null
);
CREATE TABLE jobs (
    name text primary key,
    body text not null
);
CREATE TABLE object_tokens (
    kind text not null,
    name text not null,
    token_hash text not null,
    primary key (kind, name)
);
CREATE TABLE runs (
    id bigint primary key,
    kind text not null,
    name text not null,
    status text not null,
    standalone bigint not null,
    ended_at bigint,
    repeats bigint,
    judged bigint not null default 0,
    body text not null
);
INSERT INTO runs VALUES(1,'pipeline','appended','succeeded',1,1798567082804,NULL,0,'{"id":1,"trigger":null,"pipeline":"appended","job":null,"status":"succeeded","cause":"request","scheduled_time":"2026-12-29T17:58:02.711Z","created_at":"2026-12-29T17:58:02.711Z","started_at":"2026-12-29T17:58:02.711Z","ended_at":"2026-12-29T17:58:02.804Z","seconds":0.093,"rows_read":3,"rows_written":3,"rows_failed":0,"warnings":[],"error":null,"stopping":null,"params":{},"threads":null,"repeats":null,"elements":{"total":1,"queued":0,"running":0,"succeeded":1,"failed":0,"skipped":0,"cancelled":0},"limits":{"total":1,"max":null,"threads":1,"standby":0,"sources":[{"source":"warehouse","elements":1,"threads_per_trigger":null,"max_threads":null,"active":0}]},"active_threads":0,"peak_threads":1,"waiting":[]}');
INSERT INTO runs VALUES(2,'pipeline','in_doubt','aborted',1,1798567087297,NULL,0,'{"id":2,"trigger":null,"pipeline":"in_doubt","job":null,"status":"aborted","cause":"request","scheduled_time":"2026-12-29T17:58:03.126Z","created_at":"2026-12-29T17:58:03.126Z","started_at":"2026-12-29T17:58:03.126Z","ended_at":"2026-12-29T17:58:07.297Z","seconds":4.171,"rows_read":0,"rows_written":0,"rows_failed":0,"warnings":[],"error":null,"stopping":"abort","params":{},"threads":null,"repeats":null,"elements":{"total":1,"queued":0,"running":0,"succeeded":0,"failed":0,"skipped":1,"cancelled":0},"limits":{"total":1,"max":null,"threads":1,"standby":0,"sources":[{"source":"warehouse","elements":1,"threads_per_trigger":null,"max_threads":null,"active":0}]},"active_threads":0,"peak_threads":1,"waiting":[]}');
INSERT INTO runs VALUES(3,'pipeline','pushed','failed',1,1798567087460,NULL,0,'{"id":3,"trigger":null,"pipeline":"pushed","job":null,"status":"failed","cause":"request","scheduled_time":"2026-12-29T17:58:07.332Z","created_at":"2026-12-29T17:58:07.332Z","started_at":"2026-12-29T17:58:07.332Z","ended_at":"2026-12-29T17:58:07.460Z","seconds":0.128,"rows_read":3,"rows_written":1,"rows_failed":1,"warnings":[],"error":"pushed: row 2: POST ********/: the reply was 400 Bad Request","stopping":null,"params":{},"threads":null,"repeats":null,"elements":{"total":1,"queued":0,"running":0,"succeeded":0,"failed":1,"skipped":0,"cancelled":0},"limits":{"total":1,"max":null,"threads":1,"standby":0,"sources":[{"source":"warehouse","elements":1,"threads_per_trigger":null,"max_threads":null,"active":0}]},"active_threads":0,"peak_threads":1,"waiting":[]}');
INSERT INTO runs VALUES(4,'pipeline','pushed_by_cursor','failed',1,1798567087646,NULL,0,'{"id":4,"trigger":null,"pipeline":"pushed_by_cursor","job":null,"status":"failed","cause":"request","scheduled_time":"2026-12-29T17:58:07.601Z","created_at":"2026-12-29T17:58:07.601Z","started_at":"2026-12-29T17:58:07.601Z","ended_at":"2026-12-29T17:58:07.646Z","seconds":0.045,"rows_read":3,"rows_written":1,"rows_failed":1,"warnings":[],"error":"pushed_by_cursor: row 2: POST ********/: the reply was 400 Bad Request","stopping":null,"params":{},"threads":null,"repeats":null,"elements":{"total":1,"queued":0,"running":0,"succeeded":0,"failed":1,"skipped":0,"cancelled":0},"limits":{"total":1,"max":null,"threads":1,"standby":0,"sources":[{"source":"warehouse","elements":1,"threads_per_trigger":null,"max_threads":null,"active":0}]},"active_threads":0,"peak_threads":1,"waiting":[]}');
CREATE TABLE elements (
    run_id bigint not null references runs (id) on delete cascade,
    place bigint not null,
    name text not null,
    source text not null,
    started_at bigint,
    milliseconds bigint,
    body text not null,
    primary key (run_id, place)
);
INSERT INTO elements VALUES(1,0,'appended','warehouse',1798567082711,93,'{"name":"appended","element":"dataset","source":"warehouse","status":"succeeded","waiting":null,"attempts":[{"lane":0,"started_at":"2026-12-29T17:58:02.711Z","ended_at":"2026-12-29T17:58:02.804Z","error":null}],"rows_read":3,"rows_written":3,"rows_failed":0,"rows_filtered":0,"rows_done":3,"rows_expected":3,"row_threads":1,"busy_threads":0,"warnings":[],"reached_end":true,"error":null}');
INSERT INTO elements VALUES(2,0,'in_doubt','warehouse',NULL,NULL,'{"name":"in_doubt","element":"dataset","source":"warehouse","status":"skipped","waiting":null,"attempts":[{"lane":0,"started_at":"2026-12-29T17:58:03.126Z","ended_at":"2026-12-29T17:58:03.126Z","error":null,"interrupted":true}],"rows_read":0,"rows_written":0,"rows_failed":0,"rows_filtered":0,"rows_done":0,"rows_expected":null,"row_threads":1,"busy_threads":0,"warnings":[],"reached_end":false,"error":"The run was aborted"}');
INSERT INTO elements VALUES(3,0,'pushed','warehouse',NULL,NULL,'{"name":"pushed","element":"dataset","source":"warehouse","status":"failed","waiting":null,"attempts":[{"lane":0,"started_at":"2026-12-29T17:58:07.332Z","ended_at":"2026-12-29T17:58:07.460Z","error":"row 2: POST ********/: the reply was 400 Bad Request"}],"rows_read":3,"rows_written":1,"rows_failed":1,"rows_filtered":0,"rows_done":2,"rows_expected":3,"row_threads":1,"busy_threads":0,"warnings":[],"reached_end":false,"error":"row 2: POST ********/: the reply was 400 Bad Request"}');
INSERT INTO elements VALUES(4,0,'pushed_by_cursor','warehouse',NULL,NULL,'{"name":"pushed_by_cursor","element":"dataset","source":"warehouse","status":"failed","waiting":null,"attempts":[{"lane":0,"started_at":"2026-12-29T17:58:07.601Z","ended_at":"2026-12-29T17:58:07.646Z","error":"row 2: POST ********/: the reply was 400 Bad Request"}],"rows_read":3,"rows_written":1,"rows_failed":1,"rows_filtered":0,"rows_done":2,"rows_expected":3,"row_threads":1,"busy_threads":0,"warnings":[],"reached_end":false,"error":"row 2: POST ********/: the reply was 400 Bad Request"}');
CREATE TABLE tunings (
    kind text not null,
    name text not null,
    within_name text not null,
    body text not null,
    primary key (kind, name, within_name)
);
CREATE TABLE log_lines (
    run_id bigint not null references runs (id) on delete cascade,
    place bigint not null,
    element text,
    body text not null,
    primary key (run_id, place)
);
INSERT INTO log_lines VALUES(1,0,'appended','{"time":"2026-12-29T17:58:02.711Z","level":"info","element":"appended","message":"Started on thread 1"}');
INSERT INTO log_lines VALUES(1,1,'appended','{"time":"2026-12-29T17:58:02.804Z","level":"info","element":"appended","message":"Succeeded: 3 rows read, 3 written"}');
INSERT INTO log_lines VALUES(1,2,NULL,'{"time":"2026-12-29T17:58:02.804Z","level":"info","element":null,"message":"Run succeeded: 1 of 1 elements succeeded"}');
INSERT INTO log_lines VALUES(2,0,'in_doubt','{"time":"2026-12-29T17:58:03.126Z","level":"info","element":"in_doubt","message":"Started on thread 1"}');
INSERT INTO log_lines VALUES(2,1,'in_doubt','{"time":"2026-12-29T17:58:03.126Z","level":"warning","element":"in_doubt","message":"Interrupted: the server stopped"}');
INSERT INTO log_lines VALUES(2,2,NULL,'{"time":"2026-12-29T17:58:07.293Z","level":"warning","element":null,"message":"Aborted, since `heddle run` was interrupted and not resumed"}');
INSERT INTO log_lines VALUES(2,3,NULL,'{"time":"2026-12-29T17:58:07.297Z","level":"info","element":null,"message":"Run aborted: 0 of 1 elements succeeded"}');
INSERT INTO log_lines VALUES(3,0,'pushed','{"time":"2026-12-29T17:58:07.332Z","level":"info","element":"pushed","message":"Started on thread 1"}');
INSERT INTO log_lines VALUES(3,1,'pushed','{"time":"2026-12-29T17:58:07.460Z","level":"error","element":"pushed","message":"row 2: POST ********/: the reply was 400 Bad Request"}');
INSERT INTO log_lines VALUES(3,2,NULL,'{"time":"2026-12-29T17:58:07.460Z","level":"error","element":null,"message":"Run failed: 0 of 1 elements succeeded"}');
INSERT INTO log_lines VALUES(4,0,'pushed_by_cursor','{"time":"2026-12-29T17:58:07.601Z","level":"info","element":"pushed_by_cursor","message":"Started on thread 1"}');
INSERT INTO log_lines VALUES(4,1,'pushed_by_cursor','{"time":"2026-12-29T17:58:07.646Z","level":"error","element":"pushed_by_cursor","message":"row 2: POST ********/: the reply was 400 Bad Request"}');
INSERT INTO log_lines VALUES(4,2,NULL,'{"time":"2026-12-29T17:58:07.646Z","level":"error","element":null,"message":"Run failed: 0 of 1 elements succeeded"}');
CREATE TABLE checkpoints (
    run_id bigint not null references runs (id) on delete cascade,
    element text not null,
    body text not null,
    primary key (run_id, element)
);
INSERT INTO checkpoints VALUES(1,'appended','"{\"base\":{\"number\":0,\"rows\":0,\"failed\":0,\"filtered\":0},\"reached\":{\"number\":0,\"rows\":0,\"failed\":0,\"filtered\":0},\"digest\":0,\"landing\":{\"number\":0,\"rows\":3,\"failed\":0,\"filtered\":0}}"');
INSERT INTO checkpoints VALUES(2,'in_doubt','"{\"base\":{\"number\":0,\"rows\":0,\"failed\":0,\"filtered\":0},\"reached\":{\"number\":0,\"rows\":0,\"failed\":0,\"filtered\":0},\"digest\":0,\"landing\":{\"number\":0,\"rows\":3,\"failed\":0,\"filtered\":0}}"');
INSERT INTO checkpoints VALUES(3,'pushed','"{\"base\":{\"number\":0,\"rows\":0,\"failed\":0,\"filtered\":0},\"reached\":{\"number\":1,\"rows\":1,\"failed\":0,\"filtered\":0},\"digest\":10319565887694496401,\"landing\":null}"');
INSERT INTO checkpoints VALUES(4,'pushed_by_cursor','"{\"base\":{\"number\":1,\"rows\":1,\"failed\":0,\"filtered\":0},\"reached\":{\"number\":1,\"rows\":1,\"failed\":0,\"filtered\":0},\"digest\":0,\"landing\":null}"');
CREATE TABLE failed_rows (
    run_id bigint not null references runs (id) on delete cascade,
    element text not null,
    number bigint not null,
    body text not null,
    payload text not null,
    rerun_by bigint,
    primary key (run_id, element, number)
);
INSERT INTO failed_rows VALUES(3,'pushed',2,'{"element":"pushed","number":2,"column":null,"error":"row 2: POST ********/: the reply was 400 Bad Request","columns":["id","at"],"values":["2","2026-03-01 02:00:02"]}','{"occurrence":1,"file":"","line":0,"columns":[{"field":{"name":"id","typing":{"Hinted":"integer"},"postgres_type":null},"kind":"integer","notation":{"decimal":null,"doubts_point":false,"date_order":null},"from_json":false},{"field":{"name":"at","typing":{"Hinted":"text"},"postgres_type":null},"kind":"text","notation":{"decimal":null,"doubts_point":false,"date_order":null},"from_json":false}],"values":[["Integer","2"],["Text","2026-03-01 02:00:02"]]}',NULL);
INSERT INTO failed_rows VALUES(4,'pushed_by_cursor',2,'{"element":"pushed_by_cursor","number":2,"column":null,"error":"row 2: POST ********/: the reply was 400 Bad Request","columns":["id","at"],"values":["2","2026-03-01 02:00:02"]}','{"occurrence":1,"file":"","line":0,"columns":[{"field":{"name":"id","typing":{"Hinted":"integer"},"postgres_type":null},"kind":"integer","notation":{"decimal":null,"doubts_point":false,"date_order":null},"from_json":false},{"field":{"name":"at","typing":{"Hinted":"text"},"postgres_type":null},"kind":"text","notation":{"decimal":null,"doubts_point":false,"date_order":null},"from_json":false}],"values":[["Integer","2"],["Text","2026-03-01 02:00:02"]]}',NULL);
CREATE TABLE cursors (
    pipeline text not null,
    job text not null,
    owner text not null,
    route text not null,
    saved_at bigint not null,
    body text not null,
    primary key (pipeline, job, owner)
);
INSERT INTO cursors VALUES('appended','','','warehouse/events warehouse/appended',1798567082800,'{"column":"at","value":"2026-03-01 02:00:02","memo":"{\"copied\":{\"class\":\"Time\",\"reach_millis\":0,\"columns\":[15178342399716080259,1454144528255648370],\"is_sketch\":false,\"words\":\"LmaP9vRavQBmn2qzhLBNAA\"}}"}');
INSERT INTO cursors VALUES('in_doubt','','','warehouse/events warehouse/in_doubt',1798567083152,'{"column":"at","value":"","memo":"{\"landing\":{\"load_id\":\"5f7b64daba55a97c-1798567083126-2-in_doubt\",\"before\":null,\"after\":{\"column\":\"at\",\"value\":\"2026-03-01 02:00:02\",\"memo\":\"{\\\"copied\\\":{\\\"class\\\":\\\"Time\\\",\\\"reach_millis\\\":0,\\\"columns\\\":[15178342399716080259,1454144528255648370],\\\"is_sketch\\\":false,\\\"words\\\":\\\"LmaP9vRavQBmn2qzhLBNAA\\\"}}\"}}}"}');
INSERT INTO cursors VALUES('pushed_by_cursor','','','warehouse/events api/pushed_by_cursor',1798567087638,'{"column":"id","value":"1","memo":"{\"copied\":{\"class\":\"Number\",\"reach_millis\":0,\"columns\":[15178342399716080259,1454144528255648370],\"is_sketch\":false,\"words\":\"eNksgZSUIAA\"}}"}');
CREATE TABLE users (
    name text primary key,
    role text not null,
    password_hash text,
    subject text unique,
    signed_in_at bigint
);
CREATE TABLE sessions (
    token_hash text primary key,
    user_name text not null,
    expires_at bigint not null
);
CREATE TABLE tokens (
    name text primary key,
    token_hash text not null unique,
    body text not null
);
CREATE TABLE audit (
    id bigint primary key,
    user_name text not null,
    object text not null,
    body text not null
);
CREATE TABLE alerts (
    alert_key text primary key,
    body text not null
);
CREATE TABLE notices (
    notifier text not null,
    id bigint not null,
    body text not null,
    primary key (notifier, id)
);
CREATE TABLE gateways (
    name text primary key,
    accepted bigint not null,
    processed bigint not null
);
CREATE TABLE listeners (
    gateway text primary key,
    state text not null
);
CREATE TABLE events (
    gateway text not null,
    id bigint not null,
    received_at bigint not null,
    bytes bigint not null,
    turn text,
    place text not null,
    body text not null,
    primary key (gateway, id)
);
CREATE TABLE failed_events (
    gateway text not null,
    id bigint not null,
    received_at bigint not null,
    failed_at bigint not null,
    bytes bigint,
    error text not null,
    place text not null,
    body text not null,
    primary key (gateway, id)
);
CREATE INDEX runs_by_name on runs (kind, name, id);
CREATE INDEX runs_by_status on runs (status, id);
CREATE INDEX runs_to_judge on runs (id) where judged = 0;
CREATE UNIQUE INDEX users_in_any_case on users (lower(name));
COMMIT;
