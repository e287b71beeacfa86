// What every test gets: a server of its own, and a page that must raise no error and ask no other origin.
import { type Locator, type Page, test as base, expect } from "@playwright/test";
import { Collectors } from "./collectors";
import { GatedApi, GatedPostgres } from "./far-ends";
import { ADMIN, Server } from "./server";

export { expect };

interface Fixtures {
  flags: string[];
  server: Server;
  /** The page, with the administrator signed in. */
  app: Page;
  api: GatedApi;
  postgres: GatedPostgres;
  collectors: Collectors;
}

export const test = base.extend<Fixtures>({
  flags: [[], { option: true }],
  server: async ({ flags }, use) => {
    const server = await Server.start(flags);
    await use(server);
    await server.stop();
  },
  baseURL: ({ server }, use) => use(server.url),
  page: async ({ page }, use) => {
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => {
      // The browser logs each refused request, which tests cause on purpose.
      const isRefusal = /^(Failed to load resource|WebSocket connection)/.test(message.text());
      if (message.type() === "error" && !isRefusal) faults.push(message.text());
    });
    page.on("request", (request) => {
      const isElsewhere = new URL(request.url()).origin !== new URL(page.url()).origin;
      if (isElsewhere && !request.isNavigationRequest()) faults.push(`asked for ${request.url()}`);
    });
    await use(page);
    expect(faults).toEqual([]);
  },
  app: async ({ page, server }, use) => {
    const data = { ...ADMIN, token: server.setupLink.split("#")[1] };
    const headers = { origin: new URL(server.url).origin };
    await expect(await page.request.post("api/v1/setup", { data, headers })).toBeOK();
    await use(page);
  },
  api: async ({}, use) => {
    const api = new GatedApi();
    await api.listen();
    await use(api);
    api.stop();
  },
  postgres: async ({}, use) => {
    const postgres = await GatedPostgres.create();
    await use(postgres);
    await postgres.stop();
  },
  collectors: async ({ server }, use) => {
    const collectors = new Collectors(server);
    await use(collectors);
    await collectors.stop();
  },
});

export const field = (within: Page | Locator, label: string): Locator => within.getByLabel(label, { exact: true });
export const button = (within: Page | Locator, name: string) => within.getByRole("button", { name, exact: true });
export const link = (within: Page | Locator, name: string): Locator => within.getByRole("link", { name, exact: true });
export const figure = (page: Page, name: string): Locator => page.getByRole("group", { name, exact: true });
export const card = (page: Page, name: string): Locator => page.getByRole("region", { name, exact: true });
export const menu = (page: Page, name: string): Locator => link(page.getByRole("navigation", { name: "Main" }), name);
export const title = (page: Page): Locator => page.getByRole("heading", { level: 1 });
export const runStatus = (page: Page): Locator => page.locator("header").getByRole("status");

export function rows(page: Page, table: string): Locator {
  return page.getByRole("table", { name: table, exact: true }).locator("tbody tr");
}

export async function fill(page: Page, values: Record<string, string>): Promise<void> {
  for (const [label, value] of Object.entries(values)) await field(page, label).fill(value);
}

export async function choose(page: Page, values: Record<string, string>): Promise<void> {
  for (const [label, value] of Object.entries(values)) await field(page, label).selectOption(value);
}

export async function save(page: Page): Promise<void> {
  await expect(page.getByText("Unsaved changes")).toBeVisible();
  await button(page, "Save").click();
  await expect(page.getByText("Unsaved changes")).toBeHidden();
}

/** A trigger `nightly` whose elements each read their own path of the source `crm`. */
export function nightly(api: GatedApi, elements: string[], threads = 1): Record<string, object> {
  const pipeline = (name: string) => ({ trigger: "nightly", from: { source: "crm", path: `/${name}` } });
  return {
    "sources/crm": { kind: "http", url: api.url, threads_per_trigger: threads },
    "triggers/nightly": {},
    ...Object.fromEntries(elements.map((name) => [`pipelines/${name}`, pipeline(name)])),
  };
}

/** Runs a trigger or a pipeline to its end, and gives the run's number. */
export async function runToEnd(server: Server, name: string, kind = "triggers"): Promise<number> {
  const { id } = await server.api<{ id: number }>("POST", `${kind}/${name}/runs`);
  const end = async (): Promise<unknown> => (await server.api("GET", `runs/${id}`)).ended_at;
  await expect.poll(end, { intervals: [100], timeout: 90_000 }).toBeTruthy();
  return id;
}

/** A job `ship` that sends each line of `app.log`, on a collector with the label `west`, to the source `crm`. */
export function shipping(api: GatedApi, job: object = {}): Record<string, object> {
  return {
    "sources/crm": { kind: "http", url: api.url },
    "sources/logs": { kind: "folder", path: "." },
    "pipelines/ship_logs": {
      from: { source: "logs", tail: "app.log", format: "jsonl" },
      to: { source: "crm", path: "/{{ id }}" },
    },
    "jobs/ship": { pipeline: "ship_logs", labels: ["west"], ...job },
  };
}

/** An HTTP gateway `intake` that sends each event to the source `crm`. */
export function intake(api: GatedApi, gateway: object = {}): Record<string, object> {
  return {
    "sources/crm": { kind: "http", url: api.url },
    "pipelines/forward": { to: { source: "crm", path: "/{{ id }}" } },
    "gateways/intake": { kind: "http", pipeline: "forward", ...gateway },
  };
}

/** A pipeline `discover` that gives two hosts and three processes. The process of its fourth row has no name. */
export async function discovery(server: Server): Promise<void> {
  const lines = ["host,process,port", "db1,postgres,5432", "db1,sshd,22", "web1,sshd,22", "web1,,80"];
  await server.addFile("processes.csv", lines.join("\n"));
  await server.seed({
    "ci_types/host": { identify_by: [["serial"], ["name"]] },
    "ci_types/process": { identify_by: [["name"]], within: { relationship: "runs_on", type: "host" } },
    "pipelines/discover": {
      from: { source: "files", file: "processes.csv" },
      to: {
        source: "topology",
        cis: [
          { ref: "h", type: "host", attributes: { name: "host" } },
          { ref: "p", type: "process", attributes: { name: "process", port: "port" } },
        ],
        relationships: [{ type: "runs_on", from: "p", to: "h" }],
      },
    },
  });
}
