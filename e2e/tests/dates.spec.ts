// These also run west and east of UTC.
import type { Page } from "@playwright/test";
import { expect, field, rows, runToEnd, test } from "../support/fixtures";
import type { Server } from "../support/server";

async function openMetric(app: Page, server: Server, lines: string[]): Promise<void> {
  await server.addFile("sales.csv", ["time,value", ...lines].join("\n"));
  await server.seed({ "pipelines/sales": { element: "metric", from: { source: "files", file: "sales.csv" } } });
  await runToEnd(server, "sales", "pipelines");
  await app.goto("warehouse/sales");
}

test("a daily metric's chart has the days and the values of its table", { tag: "@dates" }, async ({ app, server }) => {
  await openMetric(app, server, ["2026-02-01,10", "2026-02-03,0.00001", "2026-02-06,1234.56"]);
  await expect(app.locator(".readout li")).toHaveText(["value1234.56", "2026-02-06"]);
  await expect(app.locator(".plot .mark")).toHaveText(["2026-02-01", "2026-02-03", "2026-02-06"]);
  await expect(rows(app, "Rows")).toHaveText([/^2026-02-01.*10/, /^2026-02-03.*0\.00001/, /^2026-02-06.*1234\.56/]);
});

test("an hourly metric's chart has the hours, however long it is", { tag: "@dates" }, async ({ app, server }) => {
  const hour = (later: number) => new Date(Date.UTC(2026, 1, 1, later)).toISOString();
  await openMetric(app, server, Array.from({ length: 96 }, (_, later) => `${hour(later)},${later}`));
  await expect(app.locator(".readout li")).toHaveText(["value95", "2026-02-04 23:00 UTC"]);
  await expect(app.locator(".plot .mark").first()).toHaveText("2026-02-01 08:00 UTC");
});

test("a firing is in its trigger's time zone, and what has happened is in the browser's", { tag: "@dates" }, async ({ app, server, timezoneId }) => {
  await server.seed({ "triggers/yearly": { schedule: "30 0 1 1 *", timezone: "Europe/Berlin" } });
  await app.goto("triggers/yearly");
  await expect(field(app, "Schedule")).toHaveAccessibleDescription(/Next: \w+ 1 Jan 00:30/);
  const { items } = await server.api<{ items: { time: string }[] }>("GET", "audit?search=yearly");
  await app.goto("audit?search=yearly");
  const clock = new Date(items[0]?.time ?? "").toLocaleTimeString("en-GB", { timeZone: timezoneId });
  await expect(rows(app, "Audit log")).toContainText(clock);
});
