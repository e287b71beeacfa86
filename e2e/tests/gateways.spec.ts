import { execFile } from "node:child_process";
import { promisify } from "node:util";
import {
  button, card, choose, expect, field, figure, fill, intake, link, menu, rows, runStatus, save, test, title,
} from "../support/fixtures";

const events = (count: number) => Array.from({ length: count }, (_, n) => ({ id: n + 1 }));

test("a gateway runs, stops gracefully, and eats its backlog in parts", async ({ app, server, api }) => {
  await server.seed(intake(api, { max_threads: 2 }));
  await app.goto("./");
  await menu(app, "Event Gateways").click();
  await link(app, "intake").click();
  await expect(runStatus(app)).toContainText("Running");
  await server.api("POST", "gateways/intake/events", events(10));
  await expect.poll(() => api.held).toBe(2);
  await expect(figure(app, "Event Gateway Threads")).toContainText("2 of 10 in use");
  await expect(app.getByRole("figure", { name: "Queue depth" })).toContainText(/peak (8|9|10)/);

  await button(app, "Stop").click();
  await expect(runStatus(app)).toContainText("Stopping");
  await expect(server.api("POST", "gateways/intake/events", { id: 11 })).rejects.toThrow(/503/);
  await expect(button(app, "Start")).toBeDisabled();
  api.open();
  await expect(runStatus(app)).toContainText("Stopped");
  await expect(figure(app, "Queued").locator("strong")).toHaveText("8");
  await expect(figure(app, "Failed")).toContainText("1 event rejected");

  await field(app, "Number of Events").fill("0");
  await expect(field(app, "Number of Events")).toHaveAttribute("aria-invalid", "true");
  await field(app, "Number of Events").fill("5");
  await app.keyboard.press("Enter");
  await expect(figure(app, "Processed").locator("strong")).toHaveText("7");
  await expect(runStatus(app)).toContainText("Stopped");
  expect(api.asked).toHaveLength(7);

  await menu(app, "Event Gateways").click();
  await button(app, "Start: intake").click();
  await expect(rows(app, "Gateways")).toContainText("Running");
  await expect(figure(app, "Queued")).toContainText("0 events");
  await expect.poll(() => new Set(api.asked).size).toBe(10);
  expect(api.asked).toHaveLength(10);
});

test("too many threads for a CPU-bound gateway get a warning, and are not clamped", async ({ app, server, api }) => {
  await server.seed(intake(api, { workload: "cpu" }));
  await app.goto("settings");
  const [threads, section] = [field(app, "Event Gateway Threads"), card(app, "Event Gateways")];
  await expect(threads).toHaveAccessibleDescription(/This server has \d+ CPUs?\. Use 3 to 5 threads per CPU/);
  const cpus = Number(/has (\d+) CPU/.exec(await section.innerText())?.[1]);
  await threads.fill(`${10 * cpus}`);
  await expect(section).toContainText(`${10 * cpus} threads are too many`);
  await threads.fill(`${5 * cpus}`);
  await expect(section).not.toContainText("too many");
  await threads.fill(`${10 * cpus}`);
  await save(app);

  await menu(app, "Event Gateways").click();
  await expect(app.getByText("the gateway intake is CPU-bound")).toBeVisible();
  await expect(figure(app, "Event Gateway Threads")).toContainText(`0 of ${10 * cpus} in use`);
});

test("failed events are read, replayed and discarded", async ({ app, server, api }) => {
  await server.seed(intake(api));
  for (const path of ["/1", "/3"]) api.replies.set(path, null);
  api.open();
  await app.goto("gateways/intake");
  await expect(runStatus(app)).toContainText("Running");
  await server.api("POST", "gateways/intake/events", events(3));
  await expect(rows(app, "Failed events")).toHaveText([/404/, /404/]);

  await rows(app, "Failed events").filter({ hasText: /"id": ?1/ }).getByRole("button", { name: "Discard" }).click();
  await button(app.getByRole("dialog"), "Discard").click();
  await expect(rows(app, "Failed events")).toHaveText([/"id": ?3/]);
  api.replies.clear();
  await button(app, "Replay all").click();
  await expect(figure(app, "Processed").locator("strong")).toHaveText("2");
  await expect(card(app, "Failed events")).toBeHidden();
  expect(api.asked.slice(3)).toEqual(["/3"]);
});

test("a replay asks before it overwrites a newer event", async ({ app, server, api }) => {
  await server.seed({ ...intake(api), "pipelines/forward": { partition_by: ["key"], to: { source: "crm", path: "/{{ id }}" } } });
  for (const path of ["/1", "/3"]) api.replies.set(path, null);
  api.open();
  await app.goto("gateways/intake");
  await expect(runStatus(app)).toContainText("Running");
  await server.api("POST", "gateways/intake/events", [{ id: 1, key: "a" }, { id: 2, key: "a" }, { id: 3, key: "b" }]);
  await expect(rows(app, "Failed events")).toHaveText([/404/, /404/]);
  await expect(figure(app, "Processed").locator("strong")).toHaveText("1");

  api.replies.clear();
  await button(app, "Replay all").click();
  await expect(card(app, "Failed events")).toContainText("Event 1 would overwrite event 2");
  await button(app, "Replay only the others").click();
  await expect(rows(app, "Failed events")).toHaveText([/"id": ?1/]);
  await button(app, "Replay event 1").click();
  await button(app, "Replay and overwrite").click();
  await expect.poll(() => api.asked.slice(3)).toEqual(["/3", "/1"]);
});

test("a pipeline for events and its gateway are made, and the command given sends an event", async ({ app, server }) => {
  await app.goto("pipelines/~new");
  await fill(app, { Name: "store" });
  await save(app);
  await expect(title(app)).toHaveText("store");
  await expect(button(app, "Run now")).toBeHidden();
  await link(app, "Run").click();
  await link(app, "New gateway with this pipeline").click();
  await choose(app, { Kind: "tcp" });
  await fill(app, { Name: "intake", "Listen On": "127.0.0.1:0" });
  await choose(app, { Kind: "http" });
  await save(app);
  expect(await server.api("GET", "gateways/intake")).toEqual({ kind: "http", pipeline: "store" });
  await expect(runStatus(app)).toContainText("Running");

  await link(app.getByRole("navigation", { name: "Gateway" }), "Settings").click();
  await button(app, "New token").click();
  await button(app, "Make a new token").click();
  await promisify(execFile)("sh", ["-c", await field(app, "Command").inputValue()], { env: { PATH: process.env.PATH } });
  await link(app, "Activity").click();
  await expect(figure(app, "Processed").locator("strong")).toHaveText("1");
});

test("each kind of gateway and of listening origin is set up", async ({ app, server, api }) => {
  await server.seed({
    ...intake(api, { startup: "manual" }),
    "sources/files": { kind: "folder", path: "." },
    "sources/bus": { kind: "nats", url: api.url.replace("http", "nats") },
  });
  await app.goto("sources/~new");
  await choose(app, { Kind: "mqtt" });
  await fill(app, { Name: "plant", URL: api.url.replace("http", "mqtt") });
  await save(app);
  const saved = async (route: string) => {
    await save(app);
    return (await server.api("GET", route)).from;
  };

  await app.goto("gateways/intake?tab=settings");
  await choose(app, { Kind: "directory", "Data Source": "files", Format: "csv" });
  await fill(app, { Files: "*.txt", Delimiter: ";" });
  expect(await saved("gateways/intake")).toEqual({ source: "files", directory: "*.txt", format: "csv", delimiter: ";" });
  await choose(app, { Kind: "mqtt", "Data Source": "plant", Format: "lines" });
  await fill(app, { Topic: "plant/+/alarms" });
  expect(await saved("gateways/intake")).toEqual({ source: "plant", topic: "plant/+/alarms", format: "lines" });
  await choose(app, { Kind: "tcp" });
  await fill(app, { "Listen On": "127.0.0.1:0" });
  expect(await saved("gateways/intake")).toEqual({ listen: "127.0.0.1:0", format: "lines" });
  await button(app, "Start").click();
  await expect(app.getByText(/listens on 127\.0\.0\.1:[1-9]/)).toBeVisible();

  await app.goto("pipelines/~new");
  await choose(app, { "Data Source": "bus" });
  await fill(app, { Name: "orders", Stream: "ORDERS", Subject: "orders.>" });
  expect(await saved("pipelines/orders")).toEqual({ source: "bus", stream: "ORDERS", subject: "orders.>" });
  await choose(app, { "Data Source": "" });
  await fill(app, { "Listen On": "http://127.0.0.1:8080", Token: "${SENDERS}" });
  expect(await saved("pipelines/orders")).toEqual({ listen: "http://127.0.0.1:8080", token: "${SENDERS}" });
});
