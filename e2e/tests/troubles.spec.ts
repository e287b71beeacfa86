import { button, card, expect, field, link, menu, nightly, rows, runToEnd, test, title } from "../support/fixtures";

test("the Overview names each broken element until that one is mended", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts", "leads", "quotes"]));
  api.replies.set("/leads", null).set("/quotes", null);
  api.open();
  await runToEnd(server, "nightly");
  await app.goto("./");
  const troubles = card(app, "Needs attention").getByRole("listitem");
  await expect(troubles).toHaveText([/404/, /404/]);
  for (const name of ["leads", "quotes"]) await expect(troubles.filter({ hasText: name })).toHaveCount(1);

  api.replies.delete("/leads");
  await runToEnd(server, "leads", "pipelines");
  await expect(troubles).toHaveText([/quotes.*404/]);
  const wide = app.viewportSize()!;
  await app.setViewportSize({ width: 375, height: 720 });
  await expect(button(app, "Menu 1")).toBeVisible();
  await app.setViewportSize(wide);

  await link(app, "Mend quotes at from.path").click();
  await expect(title(app)).toHaveText("quotes");
  await expect(field(app, "Path")).toBeFocused();
  await button(card(app, "Trouble"), "Acknowledge").click();
  await expect(card(app, "Trouble")).toContainText("Acknowledged by admin");
  await menu(app, "Audit Log").click();
  await expect(rows(app, "Audit log").first()).toContainText(/acknowledge/i);
});

test("failed rows are trouble until they are discarded", async ({ app, server }) => {
  await server.addFile("orders.csv", "id\n1\ntwo\n");
  const from = { source: "files", file: "orders.csv", types: { id: "integer" } };
  await server.seed({ "pipelines/orders": { from, to: { mode: "append" }, on_error: "continue" } });
  await runToEnd(server, "orders", "pipelines");
  await server.addFile("orders.csv", "id\n3\n");
  await runToEnd(server, "orders", "pipelines");

  await app.goto("pipelines");
  await expect(rows(app, "Pipelines")).toHaveText(/1 row undelivered.*Succeeded/);
  await rows(app, "Pipelines").getByRole("link", { name: "undelivered" }).click();
  await button(app, "Discard rows").click();
  await button(app, "Discard them").click();
  await expect(app.getByText("Nothing is wrong.")).toBeVisible();
});

test("a list is narrowed to trouble, and the chosen are run, moved and deleted", async ({ app, server, api }) => {
  await server.seed({ ...nightly(api, ["accounts", "leads", "quotes"]), "triggers/weekly": { every: "7d" } });
  api.replies.set("/leads", null).set("/quotes", null);
  api.open();
  await runToEnd(server, "nightly");
  await app.goto("pipelines");
  const [listed, chosen] = [rows(app, "Pipelines"), app.getByRole("group", { name: "Chosen rows" })];
  const all = app.getByRole("table").locator("thead").getByRole("checkbox");
  await expect(listed).toHaveText([/accounts.*Succeeded/, /leads.*Failed.*Never/, /quotes.*Failed.*Never/]);

  await field(app, "Trouble").selectOption("yes");
  await expect(listed).toHaveCount(2);
  await all.check();
  await field(app, "Trigger to move them to").selectOption("weekly");
  await button(chosen, "Move").click();
  await expect(listed).toHaveText([/leads.*weekly/, /quotes.*weekly/]);
  api.replies.delete("/leads");
  await button(chosen, "Run").click();
  await expect(listed).toHaveText([/quotes/]);
  await button(chosen, "Delete").click();
  await button(app.getByRole("dialog"), "Delete").click();
  await field(app, "Trouble").selectOption("");
  await expect(listed).toHaveText([/accounts/, /leads.*Succeeded/]);

  await menu(app, "Triggers").click();
  await expect(rows(app, "Triggers").last()).toHaveText(/Enabled.*in \d/);
  await all.check();
  await button(chosen, "Disable").click();
  await expect(rows(app, "Triggers")).toHaveText([/Disabled/, /Disabled/]);
  await expect(rows(app, "Triggers").last()).not.toHaveText(/in \d/);
});

test("a cell of the grid leads to that log, and a pipeline's history has all its runs", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts", "leads"]));
  api.replies.set("/leads", null);
  api.open();
  const failed = await runToEnd(server, "nightly");
  api.replies.clear();
  await app.goto("triggers/nightly?tab=grid");
  await runToEnd(server, "nightly");
  await expect(rows(app, "Elements by run").locator("td a")).toHaveCount(4);
  await app.getByRole("link", { name: `leads in run #${failed}: Failed` }).click();
  await expect(rows(app, "Log lines").filter({ hasText: "404" }).first()).toBeInViewport();
  await expect(rows(app, "Log lines").filter({ hasText: "accounts" })).toHaveCount(0);

  await runToEnd(server, "leads", "pipelines");
  await app.goto("pipelines/leads?tab=history");
  await expect(rows(app, "Runs")).toHaveText([/Succeeded.*Request/, /Succeeded.*nightly/, /Failed.*nightly/]);
});
