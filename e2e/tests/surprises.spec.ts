import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { button, card, expect, field, intake, link, nightly, runToEnd, save, test } from "../support/fixtures";

test("a column that a step adds after a rename in Field mapping is written", async ({ app, server }) => {
  await server.addFile("people.csv", "id,name\n1,Ann\n");
  await server.seed({
    "pipelines/people": { from: { source: "files", file: "people.csv" }, to: { source: "files", file: "out.csv" } },
  });
  const written = async () => {
    await save(app);
    await runToEnd(server, "people", "pipelines");
    return (await readFile(join(server.folder, "files/out.csv"), "utf8")).split(/\s+/, 2);
  };
  await app.goto("pipelines/people?tab=destination");
  await button(app, "Preview").click();
  await field(app, "Write name as").fill("who");
  await field(app, "Write name as").blur();
  await app.getByRole("link", { name: /^Steps/ }).click();
  await app.getByRole("button", { name: /^Set/ }).click();
  // On its way it is `id`, which must stay.
  await field(card(app, "Step 2"), "Name of column").pressSequentially("id2");
  await field(card(app, "Step 2"), "Expression of column").fill("id * 2");
  expect(await written()).toEqual(["id,who,id2", "1,Ann,2"]);

  await button(app, "Remove step 2").click();
  expect(await written()).toEqual(["id,who", "1,Ann"]);
});

test("a double click on Start or on Add counts once", async ({ app, server, api }) => {
  await server.seed({ ...intake(api, { startup: "manual" }), ...nightly(api, []) });
  const orders: string[] = [];
  app.on("request", (request) => request.method() === "POST" && orders.push(request.url().split("/").pop() ?? ""));
  await app.goto("gateways");
  await button(app, "Start: intake").hover();
  await app.mouse.down();
  await app.mouse.up();
  await expect(app.getByText("Running")).toBeVisible();
  await button(app, "Stop: intake").hover();
  await app.mouse.down({ clickCount: 2 });
  await app.mouse.up({ clickCount: 2 });

  await link(app, "Data Sources").click();
  await link(app, "crm").click();
  await button(app, "Add window").dblclick();
  await expect(app.getByRole("group", { name: /^Window \d/ })).toHaveCount(1);
  expect(orders).toEqual(["start"]);
  expect(await server.api("GET", "gateways/intake/status")).toMatchObject({ state: "running" });
});

test("a run without elements says so", async ({ app, server }) => {
  await server.seed({ "triggers/nightly": {} });
  await app.goto(`runs/${await runToEnd(server, "nightly")}`);
  await expect(app.getByText("This run has no elements.")).toBeVisible();
  await expect(app.getByText("Loading…")).toBeHidden();
});
