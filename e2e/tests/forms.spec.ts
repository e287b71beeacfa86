import { button, expect, field, link, menu, nightly, save, test, title } from "../support/fixtures";
import { ADMIN } from "../support/server";

const MAX = "Max Concurrent Threads";

test("each error shows at its field, and numbers are read as people type them", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts"]));
  await app.goto("triggers/nightly");
  for (const wrong of ["0", "-1", "1.5", "1,5", "many"]) {
    await field(app, MAX).fill("1");
    await expect(field(app, MAX)).not.toHaveAttribute("aria-invalid");
    await field(app, MAX).fill(wrong);
    await expect(field(app, MAX)).toHaveAccessibleDescription(/must be a whole number of 1 or more/);
  }
  await button(app, "Save").click();
  await expect(field(app, MAX)).toBeFocused();
  expect(await server.api("GET", "triggers/nightly")).toEqual({});

  await field(app, MAX).fill("1,000,000");
  await expect(app.getByText("The source crm is the limit")).toBeVisible();
  await field(app, "Schedule").fill("0 25 * * *");
  await expect(field(app, "Schedule")).toHaveAccessibleDescription(/is not a cron schedule/);
  await field(app, "Schedule").fill("0 2 1 1 *");
  await field(app, "Time Zone").fill("Europe/Berlim");
  await expect(field(app, "Time Zone")).toHaveAccessibleDescription(/is not a time zone/);
  await field(app, "Time Zone").fill("Europe/Berlin");
  await expect(field(app, "Schedule")).toHaveAccessibleDescription(/Next: \w+ 1 Jan 02:00/);
  await save(app);
  expect(await server.api("GET", "triggers/nightly")).toEqual({
    schedule: "0 2 1 1 *",
    timezone: "Europe/Berlin",
    max_concurrent_threads: 1_000_000,
  });
});

test("a source keeps its secrets through an edit, and drops the keys of another kind", async ({ app, server }) => {
  await server.seed({ "sources/taken": { kind: "folder", path: "." } });
  await app.goto("sources/~new");
  await field(app, "Name").fill("taken");
  await expect(field(app, "Name")).toHaveAccessibleDescription(/is taken/);
  await field(app, "Name").fill("two words");
  await expect(field(app, "Name")).toHaveAccessibleDescription(/must be made of letters/);
  await field(app, "Name").fill("crm");
  await field(app, "Kind").selectOption("Folder");
  await field(app, "Folder").fill("data");
  await field(app, "Kind").selectOption("HTTP API");
  await field(app, "URL").fill("http://127.0.0.1/api");
  await button(app, "Add header").click();
  await expect(field(app, "Name of header")).toBeFocused();
  await field(app, "Name of header").fill("X-Key");
  await field(app, "Value of header").fill("Zq9/p@ss%41+x");
  await save(app);
  await expect(field(app, "Value of header")).toHaveValue("********");

  await field(app, "Rate Limit").fill("20/s, 100,000/day");
  await save(app);
  expect(await server.api("GET", "sources/crm")).toEqual({
    kind: "http",
    url: "http://127.0.0.1/api",
    headers: { "X-Key": "********" },
    rate_limit: ["20/s", "100000/day"],
  });
});

test("leaving unsaved changes asks first, by link and by the Back button", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts"]));
  await app.goto("triggers");
  await link(app, "nightly").click();
  await field(app, MAX).fill("3");
  await expect(app.getByText("Unsaved changes")).toBeVisible();
  const answer = (how: "accept" | "dismiss") => app.waitForEvent("dialog").then((dialog) => dialog[how]());

  await Promise.all([answer("dismiss"), menu(app, "Runs").click()]);
  await Promise.all([answer("dismiss"), app.evaluate(() => history.back())]);
  await expect(app).toHaveURL(/triggers\/nightly$/);
  await link(app, "Dependencies").click();
  await link(app, "Settings").last().click();
  await expect(field(app, MAX)).toHaveValue("3");

  await Promise.all([answer("accept"), menu(app, "Runs").click()]);
  await expect(title(app)).toHaveText("Runs");
  expect(await server.api("GET", "triggers/nightly")).toEqual({});
});

test("when someone else has saved meanwhile, neither loses anything", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts"]));
  await app.goto("triggers/nightly");
  await expect(field(app, "Abort After")).toBeEmpty();
  await server.seed({ "triggers/nightly": { abort_after: "1h" } });
  await expect(field(app, "Abort After")).toHaveValue("1h");

  await field(app, MAX).pressSequentially(" 1");
  await server.seed({ "triggers/nightly": { abort_after: "2h" } });
  await expect(app.getByRole("alert")).toContainText("Abort After is now 2h");
  await app.keyboard.type("2 ");
  await expect(field(app, MAX)).toHaveValue(" 12 ");

  await button(app, "Save").click();
  await expect(app.getByRole("alert")).toContainText("Not saved");
  expect(await server.api("GET", "triggers/nightly")).toEqual({ abort_after: "2h" });
  await button(app, "Save my changes on top of theirs").click();
  await expect(app.getByText("Unsaved changes")).toBeHidden();
  expect(await server.api("GET", "triggers/nightly")).toEqual({ abort_after: "2h", max_concurrent_threads: 12 });
});

test("deleting asks first, and what is in use stays", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts"]));
  await app.goto("sources/crm");
  await button(app, "Delete").click();
  await button(app.getByRole("dialog"), "Delete").click();
  await expect(app.getByRole("alert")).toContainText("accounts");

  await link(app, "accounts").click();
  await expect(title(app)).toHaveText("accounts");
  await button(app, "Delete").click();
  await app.keyboard.press("Escape");
  await expect(app.getByRole("dialog")).toBeHidden();
  await button(app, "Delete").click();
  await button(app.getByRole("dialog"), "Delete").click();
  await expect(app.getByText("There is no pipeline yet")).toBeVisible();
});

test("a draft outlives the end of the login", async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts"]));
  await app.goto("triggers/nightly");
  await field(app, MAX).fill("5");
  await app.context().clearCookies();
  await button(app, "Save").click();

  await field(app, "User name").fill(ADMIN.user);
  await field(app, "Password").fill("not the password");
  await button(app, "Sign in").click();
  await expect(app.getByRole("alert")).toBeVisible();
  await field(app, "Password").fill(ADMIN.password);
  await app.keyboard.press("Enter");
  await expect(field(app, MAX)).toHaveValue("5");
  await save(app);

  await button(app, "Sign out").click();
  await expect(title(app)).toHaveText("Sign in");
});
