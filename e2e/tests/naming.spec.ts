import { button, expect, field, link, nightly, rows, runToEnd, test, title } from "../support/fixtures";

test("a pipeline is renamed and duplicated from its editor", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts", "taken"]));
  api.open();
  await runToEnd(server, "nightly");
  const dialog = app.getByRole("dialog");
  await app.goto("pipelines/accounts");
  await button(app, "Rename").click();
  await expect(field(app, "New Name")).toBeFocused();
  await field(app, "New Name").fill("two words");
  await app.keyboard.press("Enter");
  await expect(field(app, "New Name")).toHaveAccessibleDescription(/New Name must be made of letters/);
  await field(app, "New Name").fill("taken");
  await button(dialog, "Rename").click();
  await expect(dialog).toContainText("There already is a pipeline taken");
  await field(app, "New Name").fill("customers");
  await button(dialog, "Rename").click();
  await expect(title(app)).toHaveText("customers");
  await expect(app.getByRole("alert")).toBeHidden();
  expect(await server.api("GET", "pipelines/customers")).toMatchObject({ to: { table: "accounts" } });

  await button(app, "Duplicate").click();
  await button(dialog, "Duplicate").click();
  await expect(title(app)).toHaveText("customers_copy");
  await expect(app.getByText("Table is customers_copy, a table of its own")).toBeVisible();
  await app.goto("runs/1");
  await expect(link(rows(app, "Elements"), "customers")).toBeVisible();
});

test("a collector is renamed in its row", async ({ app, server }) => {
  await server.seed({ "collectors/tpyo": { max_memory: 80 } });
  await app.goto("collectors/tpyo");
  await button(app, "Rename").click();
  await field(app, "New Name").fill("typo");
  await app.keyboard.press("Enter");
  await expect(app).toHaveURL(/collectors\/typo$/);
  await expect(field(app, "Max Memory (%)")).toHaveValue("80");
});

test("the question before a job is deleted says that its offsets go", async ({ app, server, api }) => {
  await server.seed({ ...nightly(api, ["accounts"]), "jobs/ship": { pipeline: "accounts" } });
  await app.goto("jobs/ship");
  await button(app, "Delete").click();
  await expect(app.getByRole("dialog")).toContainText("its offsets are deleted");
});
