import {
  button, expect, field, figure, link, menu, nightly, rows, runStatus, runToEnd, test, title,
} from "../support/fixtures";
import { timedApi } from "../support/timed-api";

test("a failure shows with its cause, and only what failed runs again", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts", "leads"]));
  api.replies.set("/leads", null);
  api.open();
  const id = await runToEnd(server, "nightly");

  await app.goto("./");
  await link(app.getByRole("region", { name: "Needs attention" }), `run #${id}`).click();
  await expect(rows(app, "Elements").first()).toHaveText(/leads.*Failed.*404/);
  await button(app, "Log of leads").click();
  await expect(rows(app, "Log lines").filter({ hasText: "404" }).first()).toBeVisible();
  await expect(rows(app, "Log lines").filter({ hasText: "accounts" })).toHaveCount(0);

  api.replies.clear();
  await button(app, "Run only what failed").click();
  await expect(title(app)).toHaveText(`nightly #${id + 1}`);
  await expect(runStatus(app)).toContainText("Succeeded");
  expect(api.asked).toEqual(["/accounts", "/leads", "/leads"]);

  await menu(app, "Runs").click();
  await expect(rows(app, "Runs")).toHaveCount(2);
  await field(app, "Status").selectOption("Failed");
  await expect(app).toHaveURL(/status=failed/);
  await app.reload();
  await expect(rows(app, "Runs")).toHaveText([/Failed/]);
});

test("Abort lets running elements end, and Cancel stops them", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts", "leads"]));
  await app.goto("triggers");
  await button(app, "Run now: nightly").click();
  await expect(rows(app, "Waiting elements")).toHaveText([/leads.*Threads per Trigger execution.*held by accounts/]);
  await expect.poll(() => api.held).toBe(1);
  await link(figure(app, "Sources"), "crm").click();
  await expect(app.getByRole("region", { name: "Threads now" })).toContainText("accounts");
  await app.goBack();

  await button(app, "Abort").click();
  await expect(runStatus(app)).toContainText("Aborting");
  await expect(rows(app, "Elements")).toHaveText([/Running/, /Skipped/]);
  expect(api.held).toBe(1);

  await button(app, "Cancel").click();
  await button(app, "Cancel the run").click();
  await expect(runStatus(app)).toContainText("Cancelled");
  await expect.poll(() => api.held).toBe(0);
});

test("history gives a predicted run time, and a forecast of a live run", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts", "leads", "quotes"], 2));
  api.open();
  await runToEnd(server, "nightly");
  api.shut();

  await app.goto("triggers/nightly");
  await expect(app.getByText("from the last run")).toBeVisible();
  await app.getByRole("button", { name: /^1 thread:/ }).click();
  await expect(field(app, "Max Concurrent Threads")).toHaveValue("1");
  await button(app, "Save and run").click();
  await expect(figure(app, "Threads")).toContainText("1 of 2 active");
  await expect(app.getByText(/about .* left/)).toBeVisible();
  await expect(rows(app, "Waiting elements")).toHaveText([/~\d+ s/, /~\d+ s/]);
});

test("a pipeline runs by itself, with a parameter overridden", async ({ app, server }) => {
  const from = { source: "warehouse", query: "select :region as region" };
  await server.seed({ "pipelines/regions": { from, params: { region: "north" } } });
  await app.goto("pipelines/regions?tab=run");
  await button(app, "Add override").click();
  await field(app, "Name of override").fill("region");
  await field(app, "Value of override").fill("007");
  await button(app, "Run now").click();
  await expect(runStatus(app)).toContainText("Succeeded");
  await link(app, "Destination").click();
  await link(app, "Open the collected rows").click();
  await expect(rows(app, "Rows")).toHaveText(["007"]);
});

test("a large run is drawn in bands that leave nothing out, and each element's log can be reached", async ({ app, server }) => {
  const { url } = await timedApi([]);
  const pipeline = (from: object) => ({ trigger: "t", from, to: { source: "api" } });
  const names = Array.from({ length: 700 }, (_, n) => `e${String(n).padStart(3, "0")}`);
  const pipelines = Object.fromEntries(names.map((name) => [name, pipeline({ source: "api", path: "/" })]));
  pipelines.e350 = pipeline({ source: "warehouse", table: "absent" });
  await server.api("POST", "config/apply", { config: { sources: { api: { kind: "http", url } }, triggers: { t: {} }, pipelines } });
  await app.goto(`runs/${await runToEnd(server, "t")}`);

  const bars = app.locator(".timeline .bar");
  await expect(bars.and(app.locator(".failed"))).toHaveAttribute("title", /^e350 from warehouse:/);
  const sizes = await bars.evaluateAll((all: HTMLElement[]) => all.map(({ title }) => 1 + Number(/and (\d+) more/.exec(title)?.[1] ?? 0)));
  expect(sizes.reduce((sum, size) => sum + size)).toBe(names.length);
  expect(sizes.length).toBeLessThan(names.length * 0.6);

  const choices = app.locator("#log option");
  await expect(choices).toHaveText(["All elements", "e350"]);
  await button(app, "Log of e001").click();
  await expect(choices.and(app.locator(":checked"))).toHaveText("e001");
});
