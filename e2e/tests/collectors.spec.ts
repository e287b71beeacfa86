import { appendFile } from "node:fs/promises";
import { join } from "node:path";
import type { Page } from "@playwright/test";
import {
  button, card, choose, expect, field, fill, link, menu, rows, runStatus, save, shipping, test, title,
} from "../support/fixtures";

const collector = (page: Page, name: string) => rows(page, "Collectors").filter({ has: button(page, name) });

test("a raised threshold turns a queued job from red to green, with no reload", async ({ app, server, api, collectors }) => {
  await server.seed(shipping(api));
  await collectors.start("plant-1", "west", { max_memory: 0 });
  await appendFile(join(collectors.folder("plant-1"), "app.log"), '{"id": 1}\n');
  api.open();
  await app.goto("./");
  const watcher = await app.context().newPage();
  await watcher.goto("jobs/ship");
  let loads = 0;
  for (const page of [app, watcher]) page.on("load", () => loads++);

  await expect(rows(watcher, "Matching collectors")).toHaveText([/plant-1.*Memory over limit/]);
  await button(watcher, "Start").click();
  await expect(runStatus(watcher)).toContainText("Red Active");
  const warning =
    "JOBRUNNER_72 - Insufficient Data Collector Edge resources to run job. All matching Edge Data Collectors " +
    `[${server.url}collectors/plant-1] have reached their maximum memory usage limits.`;
  await expect(watcher.getByText(warning, { exact: true })).toBeVisible();
  await expect(watcher.getByText(/plant-1: memory [\d.]+% is above its maximum of 0%/)).toBeVisible();

  await menu(app, "Edge Data Collectors").click();
  await expect(card(app, "Queued jobs")).toContainText(warning);
  await button(app, "plant-1").click();
  await expect(app).toHaveURL(`${server.url}collectors/plant-1`);
  await expect(field(app, "Max CPU Load (%)")).toHaveValue("100");
  await expect(field(app, "Max Running Pipeline Count")).toHaveValue("1,000,000");
  await field(app, "Max Memory (%)").fill("101");
  await expect(field(app, "Max Memory (%)")).toHaveAccessibleDescription(/from 0 to 100/);

  // New readings arrive, and leave the field alone.
  const line = app.getByRole("figure").first().locator("path");
  const readings = async () => ((await line.getAttribute("d")) ?? "").split("L").length;
  const before = await readings();
  await expect.poll(readings).toBeGreaterThan(before + 1);
  await expect(field(app, "Max Memory (%)")).toBeFocused();
  await expect(field(app, "Max Memory (%)")).toHaveValue("101");
  expect(api.asked).toEqual([]);

  await field(app, "Max Memory (%)").fill("100");
  await save(app);
  await expect(runStatus(watcher)).toContainText("Green Active");
  await expect(watcher.getByText("JOBRUNNER_72")).toBeHidden();
  await expect(rows(watcher, "Instances")).toHaveText([/plant-1.*Running/]);
  await expect(card(app, "Queued jobs")).toBeHidden();
  await expect(collector(app, "plant-1")).toContainText("Available");
  await expect.poll(() => api.asked).toEqual(["/1"]);
  expect(loads).toBe(0);
});

test("Add collector gives a command that connects one, until its token is revoked", async ({ app, server, collectors }) => {
  await server.seed({ settings: { collector_timeout: "3s" } });
  await app.goto("collectors");
  await link(app, "Add collector").click();
  await fill(app, { Name: "depot", Labels: "east, line-a" });
  await button(app, "Add").click();
  await expect(button(app, "Copy")).toBeFocused();
  await expect(collector(app, "depot")).toContainText("Not connected");
  await collectors.paste("depot", await field(app, "Command").inputValue());
  await expect(collector(app, "depot")).toHaveText(/east, line-a.*\d%.*Available/);

  await field(app, "Max CPU Load (%)").fill("80");
  app.once("dialog", (question) => question.dismiss());
  await button(app, "depot").click();
  await expect(field(app, "Max CPU Load (%)")).toHaveValue("80");
  await button(app, "Discard").click();

  await button(app, "Revoke token").click();
  await button(app, "Revoke").click();
  await expect(field(app, "Command")).toBeHidden();
  await expect(collector(app, "depot")).toContainText("Offline for");
  await button(app, "Delete").click();
  await button(app.getByRole("dialog"), "Delete").click();
  await expect(app.getByText("There is no collector yet")).toBeVisible();
});

test("a tail becomes a job, which is synchronized, balanced, stopped and reset", async ({ app, server, api, collectors }) => {
  await server.seed({ "sources/crm": { kind: "http", url: api.url }, "sources/logs": { kind: "folder", path: "." } });
  await collectors.start("plant-1", "west");
  const log = (id: number) => appendFile(join(collectors.folder("plant-1"), "app.log"), `{"id": ${id}}\n`);
  await log(1);
  api.open();

  await app.goto("pipelines/~new");
  await choose(app, { "Data Source": "logs" });
  await fill(app, { Name: "ship_logs", File: "app.log" });
  await choose(app, { Read: "tail", Format: "jsonl" });
  await link(app, "Destination").click();
  await choose(app, { "Write To": "crm" });
  await fill(app, { Path: "/{{ id }}" });
  await save(app);
  await expect(title(app)).toHaveText("ship_logs");
  await link(app, "Run").click();
  await link(app, "New job with this pipeline").click();
  await fill(app, { Name: "ship", Labels: "east", Instances: "all" });
  await expect(app.getByText("No collector has all of these labels.")).toBeVisible();
  await field(app, "Labels").clear();
  await button(app, "Insert west").click();
  await field(app, "Failover").check();
  await save(app);
  expect(await server.api("GET", "jobs/ship")).toEqual({
    pipeline: "ship_logs", labels: ["west"], instances: "all", failover: true,
  });

  await button(app, "Start").click();
  await expect(rows(app, "Offsets")).toHaveText([/Collector plant-1/]);
  const from = { source: "logs", tail: "app.log", format: "jsonl" };
  await server.seed({ "pipelines/ship_logs": { from, to: { source: "crm", path: "/v2/{{ id }}" } } });
  await expect(rows(app, "Instances")).toHaveText([/Outdated/]);
  await button(app, "Synchronize").click();
  await expect(rows(app, "Runs")).toHaveText([/Running/, /Cancelled/]);
  await log(2);
  await expect.poll(() => api.asked).toEqual(["/1", "/v2/2"]);
  await expect(runStatus(app)).toContainText("Green Active");
  await button(app, "Balance").click();
  await expect(app.getByText("no instance needs to move")).toBeVisible();

  await rows(app, "Instances").getByRole("link", { name: "#" }).click();
  await expect(app.getByText("of the job ship, on the collector plant-1")).toBeVisible();
  await link(app, "ship").click();
  await button(app, "Stop").click();
  await expect(runStatus(app)).toContainText("Inactive");
  await button(app, "Reset").click();
  await button(app, "Reset the offsets").click();
  await expect(card(app, "Offsets")).toContainText("None is saved");
  await menu(app, "Jobs").click();
  await button(app, "Start: ship").click();
  await expect.poll(() => api.asked.slice(2)).toEqual(["/v2/1", "/v2/2"]);
});

test("streaming origins, labels and the collectors' settings are set up", async ({ app, server }) => {
  await server.seed({
    "sources/files": { kind: "folder", path: "." },
    "pipelines/intake": { from: { source: "files", file: "*.csv" } },
  });
  await app.goto("pipelines/intake");
  await choose(app, { Read: "directory" });
  await field(app, "Files").clear();
  await expect(field(app, "Files")).toHaveAccessibleDescription(/Files is required/);
  await button(app, "Discard").click();
  await expect(field(app, "File")).toHaveValue("*.csv");
  await choose(app, { Read: "directory" });
  await fill(app, { Settle: "5s" });
  await link(app, "Destination").click();
  await fill(app, { Key: "id" });
  await save(app);
  expect(await server.api("GET", "pipelines/intake")).toEqual({
    from: { source: "files", directory: "*.csv", settle: "5s" },
    to: { key: ["id"] },
  });

  await link(app, "Origin").click();
  await choose(app, { "Data Source": "system" });
  await fill(app, { Every: "10s" });
  await link(app, "Run").click();
  await fill(app, { Labels: "west" });
  await choose(app, { "After a Failed Row": "halt" });
  await save(app);
  expect(await server.api("GET", "pipelines/intake")).toEqual({
    labels: ["west"],
    on_error: "halt",
    from: { source: "system", every: "10s" },
    to: { key: ["id"] },
  });

  await app.keyboard.press("Control+k");
  await app.keyboard.type("sett\n");
  await fill(app, { "Collector Timeout": "1m", "Queue Age Limit": "off" });
  await save(app);
  expect(await server.api("GET", "settings")).toEqual({ collector_timeout: "1m", queue_age_limit: "off" });
});

test("a job does not inherit the status of a deleted one of the same name", async ({ app, server, api }) => {
  await server.seed(shipping(api));
  await app.goto("jobs");
  await button(app, "Start: ship").click();
  await expect(rows(app, "Jobs")).toHaveText([/Red Active.*No collector matches/]);
  await server.api("DELETE", "jobs/ship");
  await expect(app.getByText("There is no job yet")).toBeVisible();
  await server.seed(shipping(api));
  await expect(rows(app, "Jobs")).toHaveText([/Inactive/]);
});
