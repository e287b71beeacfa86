import { readFile } from "node:fs/promises";
import type { Page } from "@playwright/test";
import {
  button, card, choose, expect, field, figure, fill, link, rows, runStatus, runToEnd, save, test, title,
} from "../support/fixtures";

const contacts = (count: number) =>
  ["id,name", ...Array.from({ length: count }, (_, n) => `${n + 1},Contact ${n + 1}`), ""].join("\n");

const headings = (page: Page, table: string) => page.getByRole("table", { name: table, exact: true }).locator("th");

test("a CSV file goes to an API on 8 threads, and its failed rows run again", async ({ app, server, api }) => {
  await server.addFile("contacts.csv", contacts(200));
  await server.seed({ "sources/crm": { kind: "http", url: api.url } });
  const refused = ["/contacts/70", "/contacts/123"];
  for (const path of refused) api.replies.set(path, null);
  const threadCount = field(app, "Thread Count");

  await test.step("build the pipeline", async () => {
    await app.goto("pipelines/~new");
    await choose(app, { "Data Source": "files" });
    await fill(app, { Name: "push", File: "contacts.csv" });
    await button(app, "Preview").click();
    await expect(rows(app, "Previewed rows").first()).toHaveText("1Contact 1");

    await link(app, "Destination").click();
    await choose(app, { "Write To": "crm", Method: "PUT" });
    await field(app, "Path").fill("/contacts/");
    await button(app, "Insert id").first().click();
    await expect(field(app, "Path")).toHaveValue("/contacts/{{ id }}");
    await app.getByRole("checkbox", { name: "id", exact: true }).uncheck();
    await field(app, "Write name as").fill("full_name");
    await field(app, "Write name as").blur();
    await button(app, "Preview").click();
    await expect(headings(app, "To the destination")).toHaveText([/^full_name/]);

    await link(app, "Run").click();
    await choose(app, { "After a Failed Row": "continue" });
    await save(app);
    await expect(title(app)).toHaveText("push");
    expect(api.asked).toEqual([]);
  });

  await test.step("see the advice, and the warning from 25 on", async () => {
    await link(app, "Run").click();
    await expect(card(app, "Next run")).toContainText("Start at 8");
    await threadCount.fill("25");
    await expect(threadCount).toHaveAccessibleDescription(/more than 24 threads are seldom faster/);
    await expect(button(app, "Run with 25 threads")).toBeVisible();
    await threadCount.fill("24");
    await expect(threadCount).not.toHaveAccessibleDescription(/seldom faster/);
  });

  await test.step("be refused while it is ordered", async () => {
    await threadCount.fill("8");
    await field(app, "Ordered").check();
    await save(app);
    await expect(threadCount).toHaveAccessibleDescription(/must be 1, since the pipeline is ordered/);
    await button(app, "Run now").click();
    await expect(threadCount).toBeFocused();
    expect(await server.api("GET", "runs")).toMatchObject({ total: 0 });
    await field(app, "Ordered").uncheck();
  });

  await test.step("run it with 8 threads", async () => {
    await button(app, "Save and run with 8 threads").click();
    await expect(figure(app, "Row threads")).toContainText("8 of 8 busy");
    for (const done of [8, 16]) {
      await expect.poll(() => api.held).toBe(8);
      api.answer();
      await expect(figure(app, "Rows")).toContainText(`${done} of 200`);
    }
    await expect(figure(app, "Rows per second")).toHaveText(/\d.*about .* left/);
    api.open();
    await expect(runStatus(app)).toContainText("Failed");
    await expect(figure(app, "Rows")).toContainText("198 written, 2 failed");
    expect([api.peak, api.written.length]).toEqual([8, 200]);
    const first = api.written.find(({ path }) => path === "/contacts/1");
    expect(first).toMatchObject({ method: "PUT", body: '{"full_name":"Contact 1"}' });
    expect(await server.api("GET", "pipelines/push")).not.toHaveProperty("threads");
  });

  await test.step("read and download the failed rows", async () => {
    await expect(rows(app, "Failed rows")).toHaveText([/404.*Contact 70/, /404.*Contact 123/]);
    const [download] = await Promise.all([app.waitForEvent("download"), link(app, "Download CSV").click()]);
    const lines = (await readFile(await download.path(), "utf8")).trim().split("\n");
    expect(lines.slice(1)).toEqual([expect.stringContaining("Contact 70"), expect.stringContaining("Contact 123")]);
  });

  await test.step("run only them again, with the same keys", async () => {
    const before = api.written.splice(0).filter(({ path }) => refused.includes(path));
    api.replies.clear();
    await button(app, "Run failed rows again").click();
    await expect(runStatus(app)).toContainText("Succeeded");
    await expect(rows(app, "Runs")).toHaveText([/Succeeded/, /Failed/]);
    expect(new Set(api.written)).toEqual(new Set(before));
    expect(new Set(before.map(({ key }) => key)).size).toBe(2);
  });
});

test("the Run tab says what holds row threads back", async ({ app, server, api }) => {
  await server.addFile("contacts.csv", contacts(20));
  await server.seed({
    "sources/crm": { kind: "http", url: api.url, max_threads: 3 },
    "pipelines/push": { threads: 8, from: { source: "files", file: "contacts.csv" }, to: { source: "crm" } },
  });
  await app.goto("pipelines/push?tab=run");
  await button(app, "Run with 8 threads").click();
  await expect(figure(app, "Row threads")).toContainText("3 of 8 busy");
  await expect(app.getByText(/crm has Max Threads 3/)).toBeVisible();
  await expect.poll(() => api.held).toBe(3);
  api.askForPause(600);
  await expect(app.getByText(/Paused: crm has asked for a pause.*min more/)).toBeVisible();
});

test("steps are added, previewed, moved and removed", async ({ app, server, api }) => {
  await server.addFile("contacts.csv", contacts(3));
  await server.seed({
    "sources/crm": { kind: "http", url: api.url },
    "pipelines/contacts": { from: { source: "files", file: "contacts.csv" } },
  });
  api.open();
  const step = (number: number) => card(app, `Step ${number}`);
  const add = (kind: string) => card(app, "Add a step").getByRole("button", { name: kind }).click();
  const preview = () => button(card(app, "From the origin"), "Preview").click();
  await app.goto("pipelines/contacts?tab=steps");

  await add("Filter");
  await expect(field(app, "Condition")).toBeFocused();
  await field(app, "Condition").fill("id >");
  await preview();
  await expect(field(app, "Condition")).toHaveAttribute("aria-invalid", "true");
  await field(app, "Condition").clear();
  await field(app, "Condition").fill("id > 1");
  await add("Set");
  await fill(app, { "Name of column": "fee", "Expression of column": "id * 19.99" });
  await add("Lookup");
  await choose(app, { "Look In": "warehouse" });
  await fill(app, { Query: "select :id * 10 as tier", "Into Column": "account" });
  await add("Write");
  await field(step(4), "Write To").selectOption("crm");
  await field(step(4), "Path").fill("/tiers/{{ account.tier }}");
  await preview();
  await expect(rows(app, "Previewed rows")).toHaveCount(3);
  await expect(rows(app, "After step 1")).toHaveText(["2Contact 2", "3Contact 3"]);
  await expect(rows(app, "After step 2")).toHaveText(["39.982Contact 2", "59.973Contact 3"]);
  await expect(rows(app, "After step 3")).toHaveText([/"tier": ?20/, /"tier": ?30/]);
  expect(api.asked).toEqual([]);

  await button(app, "Move step 1 down").click();
  await expect(button(app, "Move step 2 down")).toBeFocused();
  await expect(card(app, "After step 1")).toContainText("The steps have changed since");
  await preview();
  await expect(rows(app, "After step 1")).toHaveCount(3);
  await button(app, "Remove step 1").click();
  await button(app, "Save and run").click();
  await expect(figure(app, "Rows")).toContainText("2 written, 1 filtered");
  expect(api.asked).toEqual(["/tiers/20", "/tiers/30"]);
  expect((await server.api("GET", "pipelines/contacts")).steps).toEqual([
    { filter: "id > 1" },
    { lookup: { source: "warehouse", query: "select :id * 10 as tier", into: "account" } },
    { write: { source: "crm", path: "/tiers/{{ account.tier }}" } },
  ]);
});

test("a cursor is seen, set and reset", async ({ app, server, api }) => {
  const query = "select 1 as id union all select 2 union all select 3";
  await server.seed({
    "sources/crm": { kind: "http", url: api.url },
    "pipelines/push": { from: { source: "warehouse", query }, to: { source: "crm", path: "/{{ id }}" } },
  });
  api.open();
  const cursor = card(app, "Cursor");
  /** The paths that one more run writes. */
  async function run(number: number): Promise<string[]> {
    await button(app, "Run now").click();
    await expect(link(rows(app, "Runs").filter({ hasText: "Succeeded" }), `#${number}`)).toBeVisible();
    return api.asked.splice(0);
  }
  await app.goto("pipelines/push");
  await fill(app, { Cursor: "id" });
  await expect(field(app, "Look Back")).toBeVisible();
  await save(app);
  await link(app, "Run").click();
  await expect(cursor).toContainText("None is saved");

  expect(await run(1)).toEqual(["/1", "/2", "/3"]);
  await expect(cursor.locator("strong")).toHaveText("3");
  expect(await run(2)).toEqual([]);

  await field(app, "New Value").fill("2");
  await app.keyboard.press("Enter");
  await button(app, "Set the cursor").click();
  await expect(cursor.locator("strong")).toHaveText("2");
  expect(await run(3)).toEqual(["/2", "/3"]);

  await button(cursor, "Reset").click();
  await button(app, "Reset the cursor").click();
  await expect(cursor).toContainText("None is saved");
  expect(await run(4)).toEqual(["/1", "/2", "/3"]);
});

test("a run that cannot tell whether its cursor fits asks, and a button answers", async ({ app, server }) => {
  const rowsFrom = (least: number) => ({
    from: { source: "warehouse", query: `select * from (select 1 as id union all select 2) where id >= ${least}`, cursor: "id" },
  });
  await server.seed({ "pipelines/copy": rowsFrom(2) });
  await runToEnd(server, "copy", "pipelines");
  await server.seed({ "pipelines/copy": rowsFrom(1) });
  const id = await runToEnd(server, "copy", "pipelines");

  await app.goto(`runs/${id}`);
  const answers = figure(app, "The cursor of copy");
  await expect(answers.getByRole("button")).toHaveText([
    "Go on from the saved cursor", "Replace the rows that are there", "Add all rows again",
  ]);
  await expect(app.locator(".note.bad")).toHaveText(/nothing was written\. Mend$/);
  await button(answers, "Replace the rows that are there").click();
  await expect(title(app)).toHaveText(`copy #${id + 1}`);
  await expect(runStatus(app)).toContainText("Succeeded");
  expect((await server.api("GET", "warehouse/tables/copy/rows")).total).toBe(2);
});

test("failed rows are not offered again where the pipeline stopped short", async ({ app, server }) => {
  await server.addFile("contacts.csv", "id\n1\ntwo\n3\n");
  await server.seed({ "pipelines/load": { from: { source: "files", file: "contacts.csv", types: { id: "integer" } } } });
  const again = button(app, "Run failed rows again");
  await app.goto("pipelines/load?tab=run");
  await button(app, "Run now").click();
  await expect(app.getByText("Nothing was written. Mend the cause")).toBeVisible();
  await expect(again).toBeHidden();

  await choose(app, { "After a Failed Row": "continue" });
  await button(app, "Save and run").click();
  await again.click();
  await expect(rows(app, "Runs")).toHaveCount(3);
  await app.goto("runs/2");
  await again.click();
  await expect(app.getByText(/were run again in run 3/)).toBeVisible();
});

test("a preview shows the requests, and failed rows overwrite a later run's only after a question", async ({ app, server, api }) => {
  await server.addFile("contacts.csv", "id\n1\n2\n");
  const to = { source: "crm", method: "PUT", path: "/{{ id }}" };
  await server.seed({
    "sources/crm": { kind: "http", url: api.url },
    "pipelines/push": { on_error: "continue", from: { source: "files", file: "contacts.csv" }, to },
  });
  await app.goto("pipelines/push?tab=destination");
  await button(app, "Preview").click();
  await expect(rows(app, "The first requests")).toHaveText(['PUT/1{"id":1}', 'PUT/2{"id":2}']);
  expect(api.asked).toEqual([]);

  api.open();
  api.replies.set("/2", null);
  const older = await runToEnd(server, "push", "pipelines");
  api.replies.clear();
  await runToEnd(server, "push", "pipelines");
  await app.goto(`runs/${older}`);
  await button(app, "Run failed rows again").click();
  await button(app.getByRole("dialog", { name: "Write these older rows?" }), "Write them").click();
  await expect(runStatus(app)).toContainText("Succeeded");
  expect(api.asked).toEqual(["/1", "/2", "/1", "/2", "/2"]);
});
