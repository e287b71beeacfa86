import { button, card, expect, field, figure, link, menu, rows, runStatus, save, test } from "../support/fixtures";

test("a PostgreSQL is replicated and verified without typing a table's name", async ({ app, postgres }) => {
  await postgres.run(`alter table stores add primary key (id);
    create table sales (id int primary key, store int references stores, total numeric(8, 2), secret text, changed timestamp);
    insert into sales select n, 1, n * 1.25, 'hush', '2024-01-01'::date + n from generate_series(1, 40) as n;
    create table scratch (note text);
    analyze`);

  await test.step("connect, and tick the tables", async () => {
    await app.goto("");
    await link(app, "New data source").click();
    await field(app, "Name").fill("shop");
    await field(app, "URL").fill(postgres.url);
    await save(app);
    await link(app, "Copy its tables").click();
    await field(app, "Name").fill("mirror");
    await expect(rows(app, "Tables")).toHaveText([/public.sales\s*40\s*\d+ kB\s*id/, /scratch.*none/, /stores\s*3/]);
    await button(app, "None").click();
    await field(app, "Copy public.sales").check();
    await expect(field(app, "Tables").first()).toHaveValue("public.sales");
    await button(app, "All").click();
    await field(app, "Copy public.scratch").uncheck();
    await expect(card(app, "Tables of the source")).toContainText("2 of 3 chosen");
    await expect(field(app, "Tables").first()).toHaveValue("*, !public.scratch");
    await field(app, "Cursor").fill("changed");
  });

  await test.step("see what will happen to each", async () => {
    await link(app, "Destination").click();
    await expect(rows(app, "Planned tables")).toHaveText([
      /Read from its cursor changed, and upserted by id/,
      /Read whole, since it has no column changed, and replaced/,
    ]);
    await button(app, "Options of public.sales").click();
    await field(app, "Exclude").fill("secrte");
    await expect(card(app, "Plan")).toContainText("2 tables, of which 1 would fail");
    await field(app, "Exclude").fill("secret");
    await expect(card(app, "Plan").getByRole("status")).toHaveText("2 tables");
    await save(app);
  });

  await test.step("run it", async () => {
    await button(app, "Run now").click();
    await expect(runStatus(app).last()).toHaveText(/Succeeded/);
    await expect(figure(app, "Rows")).toContainText("43");
    await expect(rows(app, "Elements")).toHaveCount(3);
  });

  await test.step("verify finds one changed digit", async () => {
    await button(app, "Verify").click();
    await expect(app.getByText("The destination has the same values as the origin.")).toBeVisible();
    await postgres.run("update sales set total = 8.76 where id = 7");
    await button(app, "Run again").click();
    await expect(rows(app, "Differences")).toHaveText([/total is 8.76 at the origin, and 8.75 in the copy\s*7/]);
  });

  await menu(app, "Warehouse").click();
  await link(app, "sales").click();
  await expect(app.getByRole("columnheader")).toHaveText([/id/, /store/, /total/, /changed/]);
});
