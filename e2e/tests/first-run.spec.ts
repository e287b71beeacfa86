import { GatedPostgres } from "../support/far-ends";
import { button, expect, field, figure, link, menu, rows, runStatus, save, test, title } from "../support/fixtures";
import { ADMIN } from "../support/server";

test("an operator goes from an empty server to collected rows", async ({ page, server, api, postgres }) => {
  const heldAtSources = async () => [await postgres.held(), api.held];

  await test.step("set up the administrator", async () => {
    await page.goto(server.setupLink);
    await field(page, "Password").fill(ADMIN.password);
    await field(page, "Password again").fill(ADMIN.password);
    await button(page, "Create the administrator").click();
    await expect(title(page)).toHaveText("Overview");
    await expect(page).toHaveURL(server.url);
  });
  let loads = 0;
  page.on("load", () => loads++);

  await test.step("make two sources, with 3 and 4 threads", async () => {
    await link(page, "New data source").click();
    await field(page, "Name").fill("sales");
    await field(page, "URL").fill(postgres.url);
    await field(page, "Threads per Trigger execution").fill("3");
    await button(page, "Test connection").click();
    await expect(page.getByText("Connected in")).toBeVisible();
    await save(page);
    await expect(field(page, "URL")).toHaveValue(/:\*{8}@/);

    await menu(page, "Data Sources").click();
    await link(page, "New data source").click();
    await field(page, "Name").fill("crm");
    await field(page, "Kind").selectOption("HTTP API");
    await field(page, "URL").fill(api.url);
    await field(page, "Threads per Trigger execution").fill(" 4 ");
    await save(page);
  });

  await test.step("make a pipeline, and a trigger with Max 2", async () => {
    await menu(page, "Overview").click();
    await link(page, "New pipeline").click();
    await field(page, "Name").fill("stores");
    await field(page, "Data Source").selectOption("sales");
    await field(page, "Query").fill("select * from stores");
    await button(page, "Preview").click();
    await expect(rows(page, "Previewed rows")).toHaveText([/Lisbon/, /Tromsø/, /NULL/]);
    await field(page, "Query").fill(GatedPostgres.QUERY);
    await save(page);

    await menu(page, "Overview").click();
    await link(page, "New trigger").click();
    await field(page, "Name").fill("nightly");
    await field(page, "Max Concurrent Threads").fill("2");
    await save(page);
    await link(page, "Add some").click();
    await button(page, "Add as an element").click();
    await expect(rows(page, "Elements")).toHaveCount(1);

    await link(page, "New element").click();
    await field(page, "Name").fill("accounts");
    await field(page, "Data Source").selectOption("crm");
    await field(page, "Path").fill("/accounts");
    await save(page);
    await link(page, "nightly").click();
  });

  await test.step("see Total against Max as a script adds more elements", async () => {
    const element = (name: string, from: object) =>
      server.seed({ [`pipelines/${name}`]: { trigger: "nightly", from } });
    for (let n = 2; n <= 6; n++) await element(`stores_${n}`, { source: "sales", query: GatedPostgres.QUERY });
    for (let n = 2; n <= 8; n++) await element(`accounts_${n}`, { source: "crm", path: `/accounts/${n}` });
    await expect(link(page, "Elements (14)")).toBeVisible();
    await expect(page.getByText("Total 4 + 3 = 7 is above Max 2, so 2 threads run and 5 stand by.")).toBeVisible();
  });

  await test.step("run it: 2 active and 5 on standby", async () => {
    await button(page, "Run now").click();
    await expect(figure(page, "Threads")).toContainText("2 of 7 active");
    await expect(figure(page, "Threads")).toContainText("5 on standby");
    await expect(rows(page, "Waiting elements").first()).toContainText("Max Concurrent Threads is 2");
    await expect.poll(heldAtSources).toEqual([1, 1]);
  });

  await test.step("blank Max: 7 active", async () => {
    await link(page, "Settings").last().click();
    await field(page, "Max Concurrent Threads").clear();
    await expect(page.getByText("Max is blank, which means unlimited, so 7 threads run.")).toBeVisible();
    expect(await heldAtSources()).toEqual([1, 1]);
    await save(page);
    await link(page, "Current Run").click();
    await expect(figure(page, "Threads")).toContainText("7 of 7 active");
    await expect(figure(page, "Threads")).toContainText("0 on standby");
    await expect.poll(heldAtSources).toEqual([3, 4]);
    await expect(page.getByText("Thread 7", { exact: true })).toBeVisible();
  });

  await test.step("open the collected rows", async () => {
    api.open();
    await postgres.open();
    await expect(runStatus(page)).toContainText("Succeeded");
    await expect(figure(page, "Elements done")).toContainText("14 of 14");
    await menu(page, "Warehouse").click();
    await expect(rows(page, "Tables")).toHaveCount(14);
    await link(page, "stores").first().click();
    await expect(rows(page, "Rows")).toHaveText(["1Lisbon", "2Tromsø", "3NULL"]);
  });
  expect(loads).toBe(0);
});
