import { button, expect, figure, link, menu, nightly, rows, runStatus, test, title } from "../support/fixtures";
import { PREFIX, Proxy } from "../support/proxy";

test.use({ flags: ["--base-path", PREFIX, "--behind-proxy"] });

test("all works behind nginx, and the live view resumes when that comes back", async ({ app, server, api }) => {
  const proxy = await Proxy.before(server);
  const { url } = proxy;
  try {
    await server.seed(nightly(api, ["accounts", "leads"]));
    await app.goto(`${url}triggers`);
    await button(app, "Run now: nightly").click();
    await expect(app).toHaveURL(`${url}runs/1`);
    await app.reload();
    await expect(figure(app, "Threads")).toContainText("1 of 1 active");
    await expect(rows(app, "Elements")).toHaveText([/Running/, /Waiting/]);

    await proxy.stop();
    await expect(app.getByText("Connection lost")).toBeVisible();
    api.open();
    await expect.poll(async () => (await server.api("GET", "runs/1")).status).toBe("succeeded");
    await server.seed({ "triggers/meanwhile": {} });
    await expect(runStatus(app)).toContainText("Running");

    await proxy.start();
    await expect(app.getByText("Connection lost")).toBeHidden();
    await expect(runStatus(app)).toContainText("Succeeded");
    await expect(rows(app, "Elements")).toHaveText([/Succeeded/, /Succeeded/]);
    await menu(app, "Triggers").click();
    await expect(link(app, "meanwhile")).toBeVisible();
    await menu(app, "Overview").click();
    await expect(title(app)).toHaveText("Overview");
    await expect(app).toHaveURL(url);
    expect(await proxy.strays()).toBe("");
  } finally {
    await proxy.stop();
  }
});
