import { button, choose, expect, field, fill, link, menu, nightly, save, test } from "../support/fixtures";

test("a pipeline that reads a file is set up in full, then made a report", async ({ app, server, api }) => {
  await server.seed({ ...nightly(api, ["accounts", "leads"]), "sources/files": { kind: "folder", path: "." } });
  await app.goto("pipelines/~new");
  await choose(app, { "Data Source": "files", "Decimal Mark": "Comma", "Date Order": "Day first" });
  await fill(app, { Name: "people", File: "people.csv", Encoding: "windows-1252" });
  await fill(app, { Delimiter: "\\t", "Text for NULL": '""', "Header Row": "3" });
  await button(app, "Add column").click();
  await field(app, "Name of column").fill("born.on");
  await field(app, "Value of column").selectOption("Date");

  await link(app, "Destination").click();
  await choose(app, { Mode: "upsert" });
  await link(app, "Run").click();
  await choose(app, { Trigger: "nightly", After: "leads" });
  await choose(app, { After: "accounts" });
  await button(app, "Remove leads").click();
  await fill(app, { Retries: "2", "Retry Delay": "5 s", Timeout: "1h 30m" });
  await button(app, "Save").click();
  await link(app, "Destination has errors").click();
  await fill(app, { Key: "id, region", Table: "staff" });
  await save(app);
  const scheduling = { trigger: "nightly", after: ["accounts"], retries: 2, retry_delay: "5s", timeout: "90m" };
  expect(await server.api("GET", "pipelines/people")).toEqual({
    ...scheduling,
    from: {
      source: "files",
      file: "people.csv",
      encoding: "windows-1252",
      delimiter: "\t",
      null: "",
      header_row: 3,
      decimal: ",",
      date_order: "dmy",
      types: { "born.on": "date" },
    },
    to: { table: "staff", mode: "upsert", key: ["id", "region"] },
  });

  await choose(app, { "Data Source": "warehouse" });
  await fill(app, { Query: "select * from accounts limit :top" });
  await button(app, "Add parameter").click();
  await fill(app, { "Name of parameter": "top", "Value of parameter": "20" });
  await link(app, "Destination").click();
  await choose(app, { Type: "Report" });
  await fill(app, { "Snapshots to Keep": "3" });
  await save(app);
  expect(await server.api("GET", "pipelines/people")).toEqual({
    ...scheduling,
    element: "report",
    keep: 3,
    params: { top: 20 },
    from: { source: "warehouse", query: "select * from accounts limit :top" },
    to: { table: "staff" },
  });
});

test("a trigger and the settings are set up in full, and Discard undoes edits", async ({ app, server, api }) => {
  await server.seed({ ...nightly(api, ["accounts"]), "triggers/early": {} });
  await app.goto("triggers/nightly");
  await field(app, "Enabled").uncheck();
  await field(app, "Abort on error").check();
  await field(app, "Overlap stages").check();
  await choose(app, { "After Downtime": "none" });
  await link(app, "Dependencies").click();
  await choose(app, { "Fire After": "early", "Ask Source": "warehouse" });
  await fill(app, { Query: "select 1", "Ask Again Every": "1m" });
  await save(app);
  expect(await server.api("GET", "triggers/nightly")).toEqual({
    enabled: false,
    abort_on_error: true,
    overlap_stages: true,
    catch_up: "none",
    after: ["early"],
    when: { source: "warehouse", query: "select 1", every: "1m" },
  });
  await fill(app, { Query: "select 2" });
  await choose(app, { "Ask Source": "No condition" });
  await button(app, "Discard").click();
  await expect(field(app, "Ask Source")).toHaveValue("warehouse");
  await expect(field(app, "Query")).toHaveValue("select 1");

  await link(app, "Elements (1)").click();
  await button(app, "Remove accounts").click();
  await button(app.getByRole("dialog"), "Remove").click();
  await expect(link(app, "Elements (0)")).toBeVisible();

  await link(app, "Settings").first().click();
  await fill(app, { "Runs to Keep": "2,500", "Threads per Trigger execution": "2", "Row Threads": "4" });
  await save(app);
  expect(await server.api("GET", "settings")).toEqual({
    keep_runs: 2500,
    warehouse_threads_per_trigger: 2,
    row_threads: 4,
  });
});

test("an API's login and pages, a workbook's sheet and a file to write are set up", async ({ app, server, api }) => {
  await server.seed({ "sources/files": { kind: "folder", path: "." } });
  await app.goto("sources/~new");
  await choose(app, { Kind: "mysql" });
  await fill(app, { Name: "shop", URL: "mysql://ann:secret@127.0.0.1/shop" });
  await save(app);
  expect(await server.api("GET", "sources/shop")).toEqual({ kind: "mysql", url: "mysql://ann:********@127.0.0.1/shop" });

  await app.goto("sources/~new");
  await choose(app, { Kind: "sftp" });
  await expect(field(app, "Login").locator("option:checked")).toHaveText("The password in the URL");
  await choose(app, { Kind: "http", Login: "basic" });
  await fill(app, { Name: "crm", URL: api.url, User: "ann", Password: "dropped" });
  await choose(app, { Login: "oauth" });
  await fill(app, { "Token URL": `${api.url}/token`, "Client ID": "heddle", "Client Secret": "s3cret" });
  await fill(app, { "CA File": "ca.pem" });
  await save(app);
  expect(await server.api("GET", "sources/crm")).toEqual({
    kind: "http",
    url: api.url,
    auth: { kind: "oauth", token_url: `${api.url}/token`, client_id: "heddle", client_secret: "********" },
    ca_file: "ca.pem",
  });

  await menu(app, "Pipelines").click();
  await link(app, "New pipeline").first().click();
  await choose(app, { "Data Source": "crm", Pages: "page" });
  await fill(app, { Name: "leads", Path: "/leads", "Start At": "0" });
  await choose(app, { Pages: "token" });
  await fill(app, { "Next Page At": "/next", "Page Parameter": "after" });
  await link(app, "Destination").click();
  await choose(app, { "Write To": "files", Mode: "append" });
  await fill(app, { File: "leads.csv.gz", Delimiter: ";" });
  await save(app);
  expect(await server.api("GET", "pipelines/leads")).toEqual({
    from: { source: "crm", path: "/leads", paginate: { kind: "token", next: "/next", param: "after" } },
    to: { source: "files", file: "leads.csv.gz", mode: "append", delimiter: ";" },
  });

  await link(app, "Origin").click();
  await choose(app, { "Data Source": "files" });
  await fill(app, { File: "leads.xlsx", Sheet: "March" });
  await link(app, "Destination").click();
  await choose(app, { "Write To": "shop", Mode: "insert_missing" });
  await fill(app, { Key: "id" });
  await save(app);
  expect(await server.api("GET", "pipelines/leads")).toEqual({
    from: { source: "files", file: "leads.xlsx", sheet: "March" },
    to: { source: "shop", mode: "insert_missing", key: ["id"] },
  });
});
