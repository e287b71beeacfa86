import { button, card, expect, field, fill, intake, link, nightly, test } from "../support/fixtures";

test("a link with a key opens the tab of its field and focuses it", async ({ app, server, api }) => {
  const filters = [1, 2, 3, 4, 5].map((least) => ({ filter: `id > ${least}` }));
  await server.seed({
    ...intake(api),
    ...nightly(api, []),
    "collectors/edge": {},
    "pipelines/orders": {
      from: { source: "warehouse", query: "select 1 as id" },
      steps: [{ set: { first: "1", second: "2" } }, ...filters],
    },
  });
  const targets = {
    "pipelines/orders?field=from.query": field(app, "Query"),
    "pipelines/orders?field=to.table": field(app, "Table"),
    "pipelines/orders?field=to.nope.deeper": field(app, "Write To"),
    "pipelines/orders?field=steps.2": field(card(app, "Step 3"), "Condition"),
    "pipelines/orders?field=steps.5.filter": field(card(app, "Step 6"), "Condition"),
    "pipelines/orders?field=steps.0.set.second": field(app, "Expression of column").nth(1),
    "pipelines/orders?tab=origin&field=timeout": field(app, "Timeout"),
    "sources/crm?field=url": field(app, "URL"),
    "triggers/nightly?field=when.query": field(app, "Ask Source"),
    "gateways/intake?field=max_threads": field(app, "Max Threads"),
    "collectors/edge?field=labels": field(app, "Labels"),
    "settings?field=keep_days": field(app, "Days to Keep"),
  };
  for (const [address, target] of Object.entries(targets)) {
    await app.goto(address);
    await expect(target, address).toBeFocused();
    await expect(target, address).toBeInViewport();
  }
});

test("a save leads to the wrong field, and lists the others by their labels", async ({ app, server }) => {
  await server.seed({ "pipelines/orders": { from: { source: "warehouse", query: "select 1 as id" } } });
  await app.goto("pipelines/orders?tab=run");
  await fill(app, { "Row Retries": "many" });
  await link(app, "Origin").click();
  await button(app, "Save").click();
  await expect(field(app, "Row Retries")).toBeFocused();
  await fill(app, { "Row Retries": "" });

  // Only the server reads expressions.
  await link(app, "Steps").click();
  await app.getByRole("button", { name: /^Filter/ }).click();
  await fill(app, { Condition: "id >" });
  await link(app, "Origin").click();
  await button(app, "Save").click();
  await expect(field(app, "Condition")).toBeFocused();
  await link(app, "Destination").click();
  await expect(app.getByRole("alert")).not.toContainText("steps.0");
  await button(app.getByRole("alert"), "Step 1: Condition").click();
  await expect(field(app, "Condition")).toBeFocused();
});

test("an error that an edit causes elsewhere links to its field there", async ({ app, server, api }) => {
  await server.seed(intake(api));
  await app.goto("pipelines/forward");
  await field(app, "Data Source").selectOption("warehouse");
  app.on("dialog", (leave) => void leave.accept());
  await link(app, "Gateway intake: Pipeline").click();
  await expect(field(app, "Pipeline")).toBeFocused();
});

test("errors name other fields by their labels, and a form that was sent is not scolded", async ({ app }) => {
  await app.goto("triggers/~new");
  await fill(app, { Schedule: "0 2 * * *", Interval: "1h" });
  await expect(field(app, "Interval")).toHaveAccessibleDescription(/Interval cannot stand beside Schedule;/);

  app.on("dialog", (leave) => void leave.accept());
  await app.goto("users");
  await fill(app, { Name: "night-shift", Password: "a long enough password" });
  await button(app, "Add user").click();
  await expect(button(app, "Edit night-shift")).toBeVisible();
  await expect(field(app, "Name")).toBeEmpty();
  await expect(app.getByText("is required")).toBeHidden();
});
