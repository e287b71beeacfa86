import { button, expect, figure, link, menu, nightly, rows, runStatus, test, title } from "../support/fixtures";
import { PREFIX, Proxy } from "../support/proxy";

test.use({ flags: ["--base-path", PREFIX] });

test("all works behind a proxy, and the live view resumes when that comes back", async ({ app, server, api }) => {
  const proxy = new Proxy(server.url);
  const url = await proxy.listen();
  try {
    await server.seed(nightly(api, ["accounts", "leads"]));
    await app.goto(`${url}triggers`);
    await button(app, "Run now: nightly").click();
    await expect(app).toHaveURL(`${url}runs/1`);
    await app.reload();
    await expect(figure(app, "Threads")).toContainText("1 of 1 active");
    await expect(rows(app, "Elements")).toHaveText([/Running/, /Waiting/]);

    proxy.goDown();
    await expect(app.getByText("Connection lost")).toBeVisible();
    api.open();
    await expect.poll(async () => (await server.api("GET", "runs/1")).status).toBe("succeeded");
    await server.seed({ "triggers/meanwhile": {} });
    await expect(runStatus(app)).toContainText("Running");

    proxy.comeUp();
    await expect(app.getByText("Connection lost")).toBeHidden();
    await expect(runStatus(app)).toContainText("Succeeded");
    await expect(rows(app, "Elements")).toHaveText([/Succeeded/, /Succeeded/]);
    await menu(app, "Triggers").click();
    await expect(link(app, "meanwhile")).toBeVisible();
    await menu(app, "Overview").click();
    await expect(title(app)).toHaveText("Overview");
    await expect(app).toHaveURL(url);
    expect(proxy.strays).toEqual([]);
  } finally {
    proxy.stop();
  }
});
