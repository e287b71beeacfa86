import { button, card, choose, expect, field, fill, link, rows, runStatus, save, test } from "../support/fixtures";

test("a task is made, and its trigger is backfilled, mended and repeated", async ({ app, server }) => {
  const from = { source: "warehouse", query: "select :scheduled_date as day" };
  await server.seed({
    "triggers/nightly": { schedule: "0 2 * * *", timezone: "Europe/Berlin", enabled: false },
    "pipelines/raw_days": { trigger: "nightly", from, to: { mode: "append" } },
  });
  await app.goto("triggers/nightly?tab=elements");
  await link(app, "New task").click();
  await choose(app, { Action: "Assert that a query finds nothing" });
  await fill(app, { Name: "no_bad_day", Query: "select 'bad' as verdict" });
  await button(app, "Preview").click();
  await expect(rows(app, "Previewed rows")).toHaveText(["bad"]);
  await fill(app, { Query: "select * from raw_days where day = :scheduled_date and day like '%-03'" });
  await link(app, "Run").click();
  await field(app, "Add a pattern").fill("raw_*");
  await field(app, "Add a pattern").press("Enter");
  await save(app);

  await app.goto("triggers/nightly?tab=backfills");
  await fill(app, { "First Day": "2026-01-05", "Last Day": "2026-01-01" });
  await expect(card(app, "New backfill")).toContainText("is backwards");
  await fill(app, { "First Day": "2026-01-01", "Last Day": "2026-01-05" });
  await expect(card(app, "New backfill")).toContainText("It will make 5 runs");
  await button(app, "Start the backfill").click();
  const backfill = app.getByRole("listitem", { name: "Backfill 1" });
  await expect(backfill).toContainText(/Failed.*4 of 5 runs, 1 failed/);
  await link(backfill, "2026-01-03").click();
  await expect(rows(app, "Failed rows")).toHaveText([/2026-01-03/]);

  await link(app, "Mend no_bad_day at task.assert").first().click();
  await fill(app, { Query: "select * from raw_days where day is null" });
  await save(app);
  await app.goto("triggers/nightly?tab=backfills");
  await button(backfill, "Repeat the failed days").click();
  await expect(backfill).toContainText(/Succeeded.*5 of 5 runs/);
  await app.goto("warehouse/raw_days");
  await expect(app.locator("tbody tr")).toHaveCount(5);
});

test("a check that fails shows its rows, and a preview or a run can be for an earlier day", async ({ app, server }) => {
  await server.addFile("2026-01-31.csv", "id\n1\n1\n");
  await server.seed({ "pipelines/orders": { from: { source: "files", file: "{{ scheduled_date }}.csv" } } });
  await app.goto("pipelines/orders");
  await fill(app, { "Preview For": "some day" });
  await button(app, "Preview").click();
  await expect(app.getByText("must be a day or a time")).toBeVisible();
  await fill(app, { "Preview For": "2026-01-31" });
  await button(app, "Preview").click();
  await expect(app.getByText("2 rows in all")).toBeVisible();
  await link(app, "Destination").click();
  await fill(app, { Unique: "id" });
  await link(app, "Run").click();
  await fill(app, { "Scheduled Time": "2026-01-31" });
  await button(app, "Save and run").click();
  await expect(runStatus(app)).toContainText("Failed");
  await expect(rows(app, "Failed rows")).toHaveText([/is also in row 1/]);
  await expect(button(app, "Run failed rows again")).toBeHidden();
  await link(app, "Mend orders at expect.unique").first().click();
  await expect(field(app, "Unique")).toBeFocused();
});
