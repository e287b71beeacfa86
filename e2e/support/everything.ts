// One object of every kind, at work, and the addresses of all pages that show them.
import { appendFile } from "node:fs/promises";
import { join } from "node:path";
import type { Page } from "@playwright/test";
import type { Collectors } from "./collectors";
import type { GatedApi } from "./far-ends";
import { expect, runToEnd } from "./fixtures";
import type { Server } from "./server";

/** `named` makes each name out of a word. Gives the addresses. */
export async function furnish(
  { server, api, collectors }: { server: Server; api: GatedApi; collectors: Collectors },
  named: (word: string) => string,
): Promise<string[]> {
  const words = ["crm", "files", "nightly", "later", "good", "bad", "discover", "lines", "forward"] as const;
  const [crm, files, nightly, later, good, bad, discover, lines, forward] = words.map(named);
  const [edge, ship, queued, intake, host, chat] = ["edge", "ship", "queued", "intake", "host", "chat"].map(named);
  const [label, column, task] = ["west", "column", "task"].map(named);
  api.open();
  await server.addFile("hosts.csv", `name,peer\n${[1, 2, 3].map((n) => `${named(`h${n}`)},${named("hub")}`).join("\n")}\n`);
  await server.addFile("bad.csv", `id,${column}\n1,${named("value")}\n`);
  const cis = [["a", "name"], ["b", "peer"]].map(([ref, name]) => ({ ref, type: host, attributes: { name } }));
  await server.seed({
    [`sources/${crm}`]: { kind: "http", url: api.url, windows: [{ days: "sun", from: "01:00", to: "02:00", max_threads: 3 }] },
    [`sources/${files}`]: { kind: "folder", path: "." },
    [`triggers/${nightly}`]: { schedule: "0 2 1 1 *" },
    [`triggers/${later}`]: { after: [nightly] },
    [`ci_types/${host}`]: { identify_by: [["name"]] },
    [`pipelines/${good}`]: {
      trigger: nightly,
      from: { source: crm, path: "/good" },
      steps: [{ set: { [column]: "id" } }, { filter: "id > 0" }],
    },
    [`pipelines/${bad}`]: {
      trigger: nightly,
      after: [good],
      from: { source: files, file: "files/bad.csv", types: { [column]: "integer" } },
      on_error: "continue",
    },
    [`pipelines/${discover}`]: {
      from: { source: files, file: "files/hosts.csv" },
      to: { source: "topology", cis, relationships: [{ type: named("talks_to"), from: "a", to: "b" }] },
    },
    [`pipelines/${task}`]: { trigger: later, task: { source: "warehouse", assert: `select :scheduled_date as ${column}` } },
    [`pipelines/${lines}`]: { from: { source: files, tail: "app.log" } },
    [`pipelines/${forward}`]: { steps: [{ set: { share: "1 / id" } }] },
    [`jobs/${ship}`]: { pipeline: lines, labels: [label] },
    [`jobs/${queued}`]: { pipeline: lines, labels: [named("nowhere")] },
    [`gateways/${intake}`]: { kind: "http", pipeline: forward },
    [`notifiers/${chat}`]: { kind: "webhook", url: `${api.url}/hook`, only: [nightly] },
  });
  await collectors.start(edge, label);
  await appendFile(join(collectors.folder(edge), "app.log"), "hello\n");
  for (const job of [ship, queued]) await server.api("POST", `jobs/${job}/start`);
  await server.api("POST", `gateways/${intake}/events`, { id: 0, [column]: named("value") });
  const runs = [await runToEnd(server, nightly), await runToEnd(server, bad, "pipelines")];
  runs.push(await runToEnd(server, discover, "pipelines"));
  await server.api("POST", `triggers/${later}/backfills`, { from: "2026-01-01", to: "2026-01-02" });
  await expect.poll(async () => (await server.api<{ status: string }>("GET", "backfills/1")).status).toBe("failed");
  const hub = async () => (await server.api<{ items: { id: string }[] }>("GET", `topology/cis?search=hub`)).items[0]?.id;
  await expect.poll(hub).toBeTruthy();

  const tabs = (path: string, ids: string[]) => ids.map((id) => `${path}?tab=${id}`);
  return [
    ...["./", "troubles", "runs", "triggers", "sources", "pipelines", "warehouse", "jobs", "collectors", "gateways"],
    ...["explorer", "ci_types", "reconciliation", "settings", "notifiers", "users", "tokens", "audit"],
    ...runs.map((id) => `runs/${id}`),
    ...tabs(`triggers/${nightly}`, ["settings", "elements", "dependencies", "current", "recent", "grid"]),
    ...tabs(`pipelines/${good}`, ["origin", "steps", "destination", "run", "history"]),
    ...[`triggers/${later}?tab=backfills`, `pipelines/${task}`],
    ...tabs(`gateways/${intake}`, ["activity", "settings"]),
    ...[`triggers/${later}?tab=dependencies`, `pipelines/${discover}?tab=destination`],
    ...[bad, lines, forward].map((pipeline) => `pipelines/${pipeline}?tab=run`),
    ...[`sources/${crm}`, `warehouse/${good}`, `jobs/${ship}`, `jobs/${queued}`, `collectors/${edge}`],
    ...[`explorer/${await hub()}`, `ci_types/${host}`, "reconciliation/1", `notifiers/${chat}`],
  ];
}

/** Opens a page, and waits until what it has asked for is there. */
export async function visit(page: Page, address: string): Promise<void> {
  await page.goto(address, { waitUntil: "networkidle" });
  await expect(page.getByRole("heading", { level: 1 })).toBeVisible();
  await expect(page.getByText("Loading…")).toHaveCount(0);
}
