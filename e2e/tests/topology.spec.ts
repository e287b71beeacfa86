import type { Page } from "@playwright/test";
import {
  button, card, choose, discovery, expect, field, figure, fill, link, menu, rows, runStatus, runToEnd, save, test, title,
} from "../support/fixtures";

const nodes = (page: Page, side: string) => page.getByRole("list", { name: side }).getByRole("link");

test("a failed item is followed from its run to the log, and a host is walked to its processes", async ({ app, server }) => {
  await discovery(server);
  await app.goto("reconciliation");
  await expect(app.getByText("has not been sent a bulk yet")).toBeVisible();
  const run = await runToEnd(server, "discover", "pipelines");
  await expect(rows(app, "Bulks")).toHaveText([/Applied in part/]);

  await test.step("from the run to the log", async () => {
    await link(rows(app, "Bulks"), `discover #${run}`).click();
    await expect(figure(app, "Sent")).toHaveText("Sent10");
    await expect(figure(app, "Applied")).toHaveText("Applied8");
    await expect(figure(app, "Refused")).toHaveText("Refused2");
    const failed = rows(app, "Item errors").filter({ hasText: "Not identifiable" });
    await expect(failed).toContainText("name");
    await expect(failed.getByRole("cell").nth(1)).toHaveText("processes.csv, line 5");
    await expect(failed.getByRole("cell").nth(2)).toHaveText("p");
    await link(failed, "Bulk #1").click();
    await expect(title(app)).toHaveText("Bulk #1");
    await expect(failed).toContainText("name");
    await expect(figure(app, "1. Create CIs").locator("strong")).toHaveText("5");
    await expect(figure(app, "4. Create relationships").locator("strong")).toHaveText("3");
    await app.goBack();
    await link(app, "1 bulk in the Reconciliation Log").click();
    await expect(rows(app, "Bulks")).toHaveCount(1);
    await choose(app, { Status: "failed" });
    await expect(app.getByText("No bulk matches.")).toBeVisible();
  });

  await test.step("from a host to its processes", async () => {
    await menu(app, "Explorer").click();
    await expect(app.getByText("5 CIs, 3 relationships")).toBeVisible();
    await app.getByRole("searchbox").fill("DB1");
    await expect(rows(app, "CIs")).toHaveCount(1);
    await link(app, "db1").click();
    await expect(nodes(app, "Lead to it")).toHaveCount(2);
    await link(app, "postgres process").click();
    await expect(title(app)).toHaveText("postgres");
    await expect(rows(app, "Attributes")).toHaveText([/name identifiespostgres/, "port5432"]);
    await expect(nodes(app, "It leads to")).toHaveText(["db1 host"]);
    await nodes(app, "It leads to").click();
    await expect(title(app)).toHaveText("db1");
  });

  await test.step("the graph follows a bulk from elsewhere", async () => {
    await server.api("POST", "topology/bulks", {
      cis: [
        { ref: "h", type: "host", attributes: { name: "db1" } },
        { ref: "p", type: "process", attributes: { name: "<b>cron</b>" } },
      ],
      relationships: [{ type: "runs_on", from: "p", to: "h" }],
    });
    await expect(link(app, "<b>cron</b> process")).toBeVisible();
  });
});

test("CI types and an enrichment are set up, and the topology is read back", async ({ app, server }) => {
  await server.addFile("processes.csv", "host,process\ndb1,postgres\ndb1,sshd\n");
  await app.goto("ci_types/~new");
  await fill(app, { Name: "host", "Identify By": "serial\nname, name" });
  await expect(field(app, "Identify By")).toHaveAccessibleDescription(/Item 2 names an attribute twice/);
  await fill(app, { "Identify By": "serial\nname" });
  await expect(card(app, "What this means")).toContainText("the same name with another serial is another CI");
  await save(app);
  await app.goto("ci_types/~new");
  await choose(app, { "Unique Within": "host" });
  await fill(app, { Name: "process", "Identify By": "name", "By the Relationship": "runs_on" });
  await save(app);
  expect(await server.api("GET", "ci_types/process")).toEqual({
    identify_by: [["name"]],
    within: { type: "host", relationship: "runs_on" },
  });

  await app.goto("pipelines/~new");
  await fill(app, { Name: "discover", File: "processes.csv" });
  await link(app, "Destination").click();
  await fill(app, { Table: "forgotten" });
  await choose(app, { "Write To": "topology" });
  for (const [index, type] of ["host", "host", "process"].entries()) {
    await button(app, "Add CI").click();
    const ci = card(app, `CI ${index + 1}`);
    await expect(field(ci, "Type")).toBeFocused();
    await field(ci, "Type").selectOption(type);
    await field(ci, "Name of attribute").fill("name");
    await field(ci, "Expression of attribute").fill(type);
  }
  await button(app, "Remove CI 2").click();
  await expect(field(card(app, "CI 2"), "Type")).toHaveAccessibleDescription(/without a runs_on relationship/);
  await button(app, "Add relationship").click();
  await expect(field(card(app, "Relationship 1"), "Type")).toBeFocused();
  await app.keyboard.type("runs_on");
  await save(app);
  expect((await server.api("GET", "pipelines/discover")).to).toEqual({
    source: "topology",
    cis: [
      { ref: "ci1", type: "host", attributes: { name: "host" } },
      { ref: "ci3", type: "process", attributes: { name: "process" } },
    ],
    relationships: [{ type: "runs_on", from: "ci3", to: "ci1" }],
  });
  await button(app, "Run now").click();
  await expect(runStatus(app)).toContainText("Succeeded");
  await expect(figure(app, "Applied")).toHaveText("Applied5");

  await app.goto("pipelines/~new");
  await choose(app, { "Data Source": "topology", "Of Type": "process" });
  await fill(app, { Name: "processes" });
  await button(app, "Preview").click();
  await expect(rows(app, "Previewed rows")).toHaveCount(2);
  await save(app);

  await menu(app, "Settings").click();
  await fill(app, { "Chunk Size": "20,001" });
  await expect(field(app, "Chunk Size")).toHaveAccessibleDescription(/must be at most 20,000/);
  await fill(app, { "Chunk Size": "5,000" });
  await save(app);
  await expect(field(app, "Chunk Size")).toHaveValue("5,000");
  expect(await server.api("GET", "settings")).toEqual({ "enrichment.model.changes.chunk.size": 5000 });
});

test("an ambiguous item leads to its CIs, which are merged or deleted", async ({ app, server }) => {
  await server.seed({ "ci_types/host": { identify_by: [["serial"], ["name"]] } });
  const host = (attributes: object) => ({ type: "host", attributes: { name: "db1", ...attributes } });
  const cis = [host({ serial: "A" }), host({ serial: "B", rack: 7 }), host({ serial: "C" }), host({ serial: "D" }), host({})];
  await server.api("POST", "topology/bulks", { cis });
  const id = (number: number) => `ci_000000000${number}`;
  await app.goto("reconciliation/1");
  await link(app, id(3)).click();
  await button(app, "Delete").click();
  await button(app, "Delete CI").click();
  await expect(rows(app, "CIs")).toHaveCount(3);

  await app.goto("reconciliation/1");
  await link(app, "Compare and merge").click();
  await expect(rows(app, "The two CIs").getByRole("deletion")).toHaveText("B");
  await button(app, "Merge").click();
  await button(app, "Merge CIs").click();
  await expect(rows(app, "Attributes")).toContainText(["db1", "7", "A"]);

  await link(app, "Merge…").click();
  await link(app, `db1 ${id(4)}`).click();
  await link(app, "Keep the other instead").click();
  await expect(rows(app, "The two CIs").getByRole("deletion")).toHaveText("A");
  await button(app, "Merge").click();
  await button(app, "Merge CIs").click();
  await expect(card(app, "Merge")).toBeHidden();
  expect((await server.api("GET", "topology/cis")).items).toEqual([{ id: id(4), ...host({ serial: "D", rack: 7 }) }]);
  await menu(app, "Audit Log").click();
  await app.getByRole("searchbox").fill("merge");
  await expect(rows(app, "Audit log")).toHaveCount(2);
});
