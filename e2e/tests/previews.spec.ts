import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { button, card, expect, field, fill, intake, link, nightly, rows, runStatus, test } from "../support/fixtures";

test("a preview marks a bad row, and its errors lead to their fields", async ({ app, server }) => {
  await server.addFile("a.csv", "id,n\n1,2\n2,many\n3,4\n");
  await server.seed({ "pipelines/p": { from: { source: "files", file: "a.csv", types: { n: "integer" } } } });
  await app.goto("pipelines/p?tab=destination");
  await button(app, "Preview").click();
  await expect(rows(app, "To the destination")).toHaveText(["12", "34"]);
  await expect(rows(app, "Bad rows")).toHaveText([/^2.*many/]);

  await link(app, "Origin").click();
  await fill(app, { File: "nope.csv" });
  await link(app, "Destination").click();
  await button(app, "Preview").click();
  await expect(app.getByRole("alert")).toContainText("nope.csv");
  await expect(app.getByRole("alert")).not.toContainText("Nope.csv");
  await button(app, "Go to the field").click();
  await expect(field(app, "File")).toBeFocused();
});

test("a gateway's pipeline is previewed with sample events", async ({ app, server, api }) => {
  await server.seed(intake(api));
  await app.goto("pipelines/forward?tab=destination");
  await button(app, "Preview").click();
  await expect(field(app, "Sample Events")).toBeFocused();
  await fill(app, { "Sample Events": '{"id": 7}' });
  await button(app, "Preview").click();
  await expect(rows(app, "Previewed rows")).toHaveText(["7"]);
  await link(app, "Destination").click();
  await expect(rows(app, "The first requests")).toHaveText([/POST\/7/]);
  expect(api.asked).toEqual([]);
});

test("a connection test that hangs can be cancelled, which ends its request", async ({ app, server, api }) => {
  await server.seed(nightly(api, []));
  await app.goto("sources/crm");
  await button(app, "Test connection").click();
  await expect.poll(() => api.held).toBe(1);
  await button(app, "Cancel").click();
  await expect.poll(() => api.held, { timeout: 8_000 }).toBe(0);
  await expect(app.getByText("Connecting…")).toBeHidden();
  await expect(app.getByRole("alert")).toBeHidden();
});

test("a collector is added with a folder, previewed on, and given up when dead", async ({ app, server, collectors }) => {
  const path = join(server.folder, "var log");
  await mkdir(path);
  await writeFile(join(path, "app.log"), "hello\n");
  await server.seed({
    settings: { collector_timeout: "5s" },
    "sources/logs": { kind: "folder", path },
    "pipelines/lines": { from: { source: "logs", tail: "app.log" } },
    "jobs/ship": { pipeline: "lines" },
  });
  await app.goto("collectors/~new");
  await fill(app, { Name: "edge", Folders: path });
  await button(app, "Add").click();
  await collectors.paste("edge", await field(app, "Command").inputValue());
  await expect(app.getByText("Available")).toBeVisible();

  await app.goto("pipelines/lines");
  await button(app, "Preview").click();
  await expect(card(app, "From the origin")).toContainText("read on edge");
  await expect(rows(app, "Previewed rows")).toHaveText([/hello/]);

  await app.goto("jobs/ship");
  await button(app, "Start").click();
  await expect(runStatus(app)).toContainText("Green Active");
  await collectors.kill("edge");
  await button(app, "Stop").click();
  await button(app, "Give up").click();
  await button(app, "Give them up").click();
  await expect(runStatus(app)).toContainText("Inactive");
});

test("a preview shows how a file was read, and a column's type is corrected there", async ({ app, server }) => {
  await server.addFile("a.csv", "Sales of March\nzip;amount\n10115;1,50\n20095;2,25\nTotal;3,75\n");
  await server.seed({ "pipelines/p": { from: { source: "files", file: "a.csv" } } });
  await app.goto("pipelines/p");
  await button(app, "Preview").click();
  await expect(rows(app, "Previewed rows")).toHaveText(["101151.50", "200952.25"]);
  await expect(card(app, "From the origin")).toContainText(/Separated by semicolons.*line 5 was left out as totals/);
  await button(app, "Header on line 2").click();
  await expect(field(app, "Header Row")).toBeFocused();

  await app.getByText("Change a column's type").click();
  await field(app, "Type of amount").selectOption("text");
  await expect(rows(app, "Previewed rows")).toHaveText(["101151,50", "200952,25"]);
});

test("an API's reply is shown, and sets where the rows and the next page are", async ({ app, server, api }) => {
  api.open();
  api.replies.set("/people", { items: [{ id: 1, tags: ["a", "b"] }], meta: { next: "/people?p=2" } });
  api.replies.set("/people?p=2", { items: [{ id: 2, tags: ["c"] }], meta: {} });
  await server.seed({ ...nightly(api, []), "pipelines/p": { from: { source: "crm", path: "/people" } } });
  await app.goto("pipelines/p");
  await button(app, "Preview").click();
  await expect(app.getByText("The API seems to have its rows at /items, and pages by a URL.")).toBeVisible();
  await button(app, "items: [1]").click();
  await expect(field(app, "Rows At")).toHaveValue("/items");
  await expect(rows(app, "Previewed rows")).toHaveCount(1);
  await button(app, 'next: "/people?p=2"').click();
  await expect(field(app, "Next Page At")).toHaveValue("/meta/next");
  await expect(rows(app, "Previewed rows")).toHaveCount(2);

  await link(app, "Steps").click();
  await app.getByRole("button", { name: /^Explode/ }).click();
  await fill(app, { Column: "tags" });
  await app.getByRole("button", { name: /^Preview/ }).first().click();
  await expect(app.getByRole("table").last().locator("tbody tr")).toHaveText(["1a", "1b", "2c"]);
});
