import { AxeBuilder } from "@axe-core/playwright";
import type { Page } from "@playwright/test";
import type { GatedApi } from "../support/far-ends";
import {
  button, choose, discovery, expect, field, figure, intake, link, menu, nightly, rows, runToEnd, shipping, test, title,
} from "../support/fixtures";
import type { Server } from "../support/server";

const LOOKS = {
  light: { colorScheme: "light" },
  dark: { colorScheme: "dark" },
  phone: { viewport: { width: 375, height: 720 } },
} as const;

/** Each address, with text that shows once all of its content has come. */
const SCREENS = {
  "./": "Needs attention",
  runs: "1 failed",
  "runs/1": "Error:",
  "runs/2": "Why it waits",
  "runs/99": "There is no such run",
  troubles: "It ends when",
  triggers: "Last success",
  "triggers/nightly": "1 thread",
  "triggers/nightly?tab=elements": "New element",
  "triggers/nightly?tab=dependencies": "Fire After",
  "triggers/nightly?tab=current": "Why it waits",
  "triggers/nightly?tab=recent": "1 failed",
  "triggers/nightly?tab=grid": "Runs since",
  sources: "HTTP API",
  "sources/crm": "in use",
  "sources/~new": "Test connection",
  pipelines: "Last success",
  "pipelines/accounts": "Column Types",
  "pipelines/revenue?tab=destination": "Calendar",
  "pipelines/accounts?tab=run": "Recent runs",
  "pipelines/leads?tab=history": "Rows written",
  warehouse: "Collected",
  "warehouse/accounts": "/accounts",
  "warehouse/revenue": "summed by quarters",
  "warehouse/summary": "/summary",
  settings: "Runs to Keep",
  notifiers: "for no notifier",
  "notifiers/~new": "Mail Server",
  users: "Administrator",
  tokens: "There is no token yet",
  audit: "triggers.nightly",
  account: "Current Password",
};

async function audit(page: Page, screen: string): Promise<void> {
  await expect(page.getByText("Loading…")).toHaveCount(0);
  const tags = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"];
  const { violations } = await new AxeBuilder({ page }).withTags(tags).setLegacyMode().analyze();
  const found = violations.flatMap(({ id, nodes }) => nodes.map((node) => [id, node.html, node.failureSummary]));
  expect.soft(found, screen).toEqual([]);
  const overflow = await page.evaluate(() => document.documentElement.scrollWidth - window.innerWidth);
  expect.soft(overflow, `${screen} scrolls sideways`).toBeLessThanOrEqual(0);
}

/** Every type of element, a run that has failed and one that is under way. */
async function furnish(server: Server, api: GatedApi): Promise<void> {
  const element = (name: string, keys: object) => ({
    [`pipelines/${name}`]: { trigger: "nightly", from: { source: "crm", path: `/${name}` }, ...keys },
  });
  await server.seed({
    ...nightly(api, ["accounts", "leads", "quotes"], 2),
    ...element("quarters", { element: "calendar" }),
    ...element("revenue", { element: "metric", calendar: "quarters" }),
    ...element("summary", { element: "report" }),
  });
  api.replies.set("/leads", null);
  api.replies.set("/quarters", [{ name: "Q1", start: "2026-01-01", end: "2026-04-01" }]);
  api.replies.set("/revenue", [{ time: "2026-02-01T00:00:00Z", value: 12.5 }]);
  api.open();
  await runToEnd(server, "nightly");
  api.shut();
  await server.api("POST", "triggers/nightly/runs");
}

/** A pipeline with a cursor and each kind of step, whose second row fails. */
async function furnishPipeline(server: Server, api: GatedApi): Promise<void> {
  api.replies.set("/contacts/2", null);
  await server.seed({
    "sources/crm": { kind: "http", url: api.url },
    "pipelines/push": {
      on_error: "continue",
      from: { source: "warehouse", query: "select 1 as id union all select 2", cursor: "id" },
      steps: [
        { filter: "id > 0" },
        { set: { fee: "id * 19.99" } },
        { lookup: { source: "warehouse", query: "select 'gold' as tier", into: "account" } },
        { write: { table: "sent", key: ["id"] } },
      ],
      to: { source: "crm", path: "/contacts/{{ id }}" },
    },
  });
}

/** Follows a link inside the app, which is much faster than loading it again. */
async function visit(page: Page, href: string): Promise<void> {
  await page.evaluate((href) => {
    const anchor = document.body.appendChild(Object.assign(document.createElement("a"), { href }));
    anchor.click();
    anchor.remove();
  }, href);
}

async function auditAll(page: Page, server: Server, screens: Record<string, string>): Promise<void> {
  await expect(title(page)).toBeVisible();
  for (const [href, text] of Object.entries(screens)) {
    await visit(page, href);
    await expect(page).toHaveURL(new URL(href, server.url).href);
    await expect(page.getByRole("main").getByText(text).filter({ visible: true }).first()).toBeVisible();
    await audit(page, href);
  }
}

for (const [look, options] of Object.entries(LOOKS)) {
  test.describe(look, () => {
    test.use(options);

    test("the sign-in page passes axe", async ({ page, server }) => {
      await page.goto("./");
      await expect(title(page)).toHaveText("Sign in");
      await audit(page, "sign in");
      await page.goto(server.setupLink);
      await button(page, "Create the administrator").click();
      await expect(field(page, "Password")).toBeFocused();
      await audit(page, "setup");
    });

    test("every screen passes axe", async ({ app, server, api }) => {
      test.slow();
      await app.goto("./");
      await expect(app.getByText("Collect your first data")).toBeVisible();
      await audit(app, "empty overview");
      await furnish(server, api);
      await expect(app.getByText("2 elements at work")).toBeVisible();
      await auditAll(app, server, SCREENS);
      await visit(app, "sources/crm");
      await field(app, "Max Threads").fill("0");
      await button(app, "Save").click();
      await expect(app.getByRole("alert")).toBeVisible();
      await audit(app, "errors");
      await button(app, "Delete").click();
      await expect(app.getByRole("dialog")).toBeVisible();
      await audit(app, "question");
    });

    test("the topology passes axe", async ({ app, server }) => {
      test.slow();
      await discovery(server);
      await runToEnd(server, "discover", "pipelines");
      await server.api("GET", "topology/bulks/1?wait=true");
      const { items } = await server.api<{ items: { id: string }[] }>("GET", "topology/cis?search=db1");
      await app.goto("./");
      await auditAll(app, server, {
        explorer: "port: 5432",
        [`explorer/${items[0]?.id}`]: "postgres",
        ci_types: "within its host",
        "ci_types/process": "never match",
        reconciliation: "Applied in part",
        "reconciliation/1": "Not identifiable",
        "runs/1": "Not identifiable",
        "pipelines/discover?tab=destination": "Relationship 1",
      });
    });

    test("the pipeline editor passes axe", async ({ app, server, api }) => {
      test.slow();
      await furnishPipeline(server, api);
      await app.goto("pipelines/push");
      await button(app, "Preview").click();
      await expect(rows(app, "Previewed rows")).toHaveCount(2);
      await audit(app, "origin");
      await link(app, "Steps (4)").click();
      await expect(rows(app, "After step 4")).toHaveCount(2);
      await audit(app, "steps");
      await link(app, "Destination").click();
      await expect(field(app, "Write fee as")).toBeVisible();
      await audit(app, "destination");

      await link(app, "Run").click();
      await field(app, "Thread Count").fill("25");
      await button(app, "Run with 25 threads").click();
      await expect(figure(app, "Row threads")).toContainText("2 of 25 busy");
      await audit(app, "a run under way");
      api.open();
      await expect(button(app, "Run failed rows again")).toBeVisible();
      await expect(rows(app, "Failed rows")).toHaveCount(1);
      await audit(app, "failed rows");

      await visit(app, "sources/~new");
      await choose(app, { Kind: "http", Login: "oauth" });
      await audit(app, "login");
    });

    test("gateways pass axe", async ({ app, server, api }) => {
      test.slow();
      await server.seed({ ...intake(api, { workload: "cpu" }), settings: { gateway_threads: 10_000 } });
      api.replies.set("/1", null);
      api.open();
      await app.goto("gateways");
      await expect(rows(app, "Gateways")).toContainText("Running");
      await server.api("POST", "gateways/intake/events", { id: 1 });
      await expect(figure(app, "Failed")).toContainText("1 event");
      await button(app, "Stop: intake").click();
      await auditAll(app, server, {
        "./": "0 queued, 1 failed",
        gateways: "Stopped",
        "gateways/intake": "404",
        "gateways/intake?tab=settings": "Revoke token",
        "pipelines/forward?tab=run": "whose events",
        settings: "too many",
      });
    });

    test("collectors and jobs pass axe", async ({ app, server, api, collectors }) => {
      test.slow();
      await server.seed({ ...shipping(api, { instances: 2, failover: true }), "collectors/kiosk": {} });
      await collectors.start("plant-1", "west");
      await collectors.start("plant-2", "west", { max_memory: 0 });
      await server.api("POST", "jobs/ship/start");
      await app.goto("./");
      await auditAll(app, server, {
        "./": "JOBRUNNER_72",
        jobs: "1 of 2",
        "jobs/ship": "is above its maximum",
        "runs/1": "of the job",
        "pipelines/ship_logs": "Rotation",
        "collectors/~new": "New collector",
        "collectors/plant-2": "limit 0%",
      });
      await button(app, "New token").click();
      await button(app, "Make a new token").click();
      await expect(field(app, "Command")).toBeVisible();
      await audit(app, "a command to paste");
      await app.keyboard.press("Control+k");
      await expect(app.getByRole("option").first()).toBeVisible();
      await audit(app, "the palette");
    });
  });
}

test("a trigger is made with the keyboard alone", async ({ app, server }) => {
  await app.goto("./");
  await menu(app, "Triggers").press("Enter");
  await expect(title(app)).toHaveText("Triggers");
  await expect(app.getByRole("main")).toBeFocused();
  await app.keyboard.press("Tab");
  await app.keyboard.press("Enter");
  await expect(field(app, "Name")).toBeFocused();
  await app.keyboard.type("weekly");
  for (let fields = 0; fields < 3; fields++) await app.keyboard.press("Tab");
  await app.keyboard.type("7 days\n");
  await expect(title(app)).toHaveText("weekly");
  expect(await server.api("GET", "triggers/weekly")).toEqual({ every: "7d" });
});
