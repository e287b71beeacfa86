import { readFile } from "node:fs/promises";
import { button, expect, field, link, nightly, rows, runToEnd, save, test } from "../support/fixtures";

const MARKUP = "<img src=x onerror=alert(1)> 100%";

test("collected rows are searched, sorted, paged and downloaded, and stay text", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts"]));
  const accounts = Array.from({ length: 10_000 }, (_, id) => ({ id, name: id === 7 ? MARKUP : `account ${id}` }));
  api.replies.set("/accounts", accounts);
  api.open();
  await runToEnd(server, "nightly");

  await app.goto("warehouse/accounts");
  await button(app, "Next").click();
  await expect(app.getByText("51 to 100 of 10,000")).toBeVisible();
  await button(app, "id").click();
  await expect(app.getByRole("columnheader", { name: "id" })).toHaveAttribute("aria-sort", "ascending");
  await button(app, "id").click();
  await expect(rows(app, "Rows").first()).toContainText("account 9999");

  await field(app, "Search rows").fill("100%");
  await expect(rows(app, "Rows")).toHaveText([`7${MARKUP}`]);
  await app.reload();
  await expect(field(app, "Search rows")).toHaveValue("100%");
  await expect(rows(app, "Rows")).toHaveText([`7${MARKUP}`]);
  const [download] = await Promise.all([app.waitForEvent("download"), link(app, "Download JSON Lines").click()]);
  expect(JSON.parse(await readFile(await download.path(), "utf8"))).toEqual(accounts[7]);
});

test("ten thousand pipelines are searched, sorted, paged and edited", async ({ app, server }) => {
  const pipeline = { from: { source: "warehouse", query: "select 1 as one" } };
  const names = Array.from({ length: 10_000 }, (_, n) => `p${String(n).padStart(4, "0")}`);
  const pipelines = Object.fromEntries(names.map((name) => [name, pipeline]));
  await server.api("POST", "config/apply", { config: { pipelines } });

  await app.goto("pipelines");
  await expect(rows(app, "Pipelines")).toHaveCount(50);
  await button(app, "Last").click();
  await expect(app.getByText("9,951 to 10,000 of 10,000")).toBeVisible();
  await button(app, "Name").click();
  await expect(rows(app, "Pipelines").first()).toContainText("p0000");
  await button(app, "Name").click();
  await expect(rows(app, "Pipelines").first()).toContainText("p9999");
  await field(app, "Search pipelines").fill("P4711");
  await expect(rows(app, "Pipelines")).toHaveCount(1);

  await link(app, "p4711").click();
  await field(app, "Query").fill("select 2 as two");
  await save(app);
  expect(await server.api("GET", "pipelines/p4711")).toMatchObject({ from: { query: "select 2 as two" } });
});

test("dropping a table asks first", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts", "leads"]));
  api.open();
  await runToEnd(server, "nightly");
  await app.goto("warehouse/leads");
  await button(app, "Drop table").click();
  await button(app, "Keep it").click();
  await expect(rows(app, "Rows")).toHaveCount(2);
  await button(app, "Drop table").click();
  await button(app.getByRole("dialog"), "Drop table").click();
  await expect(rows(app, "Tables")).toHaveText([/accounts/]);
});

test("a chart's series differ in their strokes", async ({ app, server, api }) => {
  const from = { source: "crm", path: "/revenue" };
  await server.seed({ ...nightly(api, []), "pipelines/revenue": { element: "metric", from } });
  const days = (dimension: string) => [1, 2].map((day) => ({ time: `2026-02-0${day}T00:00:00Z`, value: day, dimension }));
  api.replies.set("/revenue", ["north", "south", "west"].flatMap(days));
  api.open();
  await runToEnd(server, "revenue", "pipelines");
  await app.goto("warehouse/revenue");
  const strokes = (selector: string) =>
    app.locator(selector).evaluateAll((paths) => paths.map((path) => getComputedStyle(path).strokeDasharray));
  await expect(app.locator(".stroke")).toHaveCount(3);
  const inLegend = await strokes(".stroke path");
  expect(new Set(inLegend).size).toBe(3);
  expect(await strokes("path.line")).toEqual(inLegend);
});
