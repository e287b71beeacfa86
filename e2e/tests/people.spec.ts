import type { Page } from "@playwright/test";
import { button, card, choose, expect, field, fill, link, menu, nightly, rows, test, title } from "../support/fixtures";

const PASSWORD = "a long enough password";

async function signIn(page: Page, user: string, password = PASSWORD): Promise<void> {
  await fill(page, { "User name": user, Password: password });
  await button(page, "Sign in").click();
}

test("an administrator adds a user, changes the role, and finds both in the audit log", async ({ app }) => {
  await app.goto("users");
  await fill(app, { Name: "night-shift", Password: "short" });
  await button(app, "Add user").click();
  await expect(field(app, "Password")).toBeFocused();
  await fill(app, { Password: PASSWORD });
  await button(app, "Add user").click();
  await button(app, "Edit night-shift").click();
  await choose(app, { Role: "operator" });
  await button(app, "Save").click();
  await expect(rows(app, "Users")).toContainText(["Administrator", "Operator"]);

  await button(app, "Edit admin").click();
  await choose(app, { Role: "viewer" });
  await button(app, "Save").click();
  await expect(card(app, "User")).toContainText("last administrator");

  await menu(app, "Audit Log").click();
  const change = rows(app, "Audit log").filter({ hasText: "users.night-shift" }).first();
  await expect(change.getByRole("deletion")).toHaveText("viewer");
  await expect(change.getByRole("insertion")).toHaveText("operator");
});

test("a token works within its scopes until it is revoked", async ({ app, server }) => {
  await app.goto("tokens");
  await fill(app, { Name: "prometheus" });
  await field(app, "metrics").check();
  await button(app, "Make token").click();
  const token = (await field(app, "Command").inputValue()).split("HEDDLE_TOKEN=")[1];
  const headers = { authorization: `Bearer ${token}` };
  const status = async (path: string) => (await fetch(server.url + path, { headers })).status;
  expect([await status("metrics"), await status("api/v1/runs")]).toEqual([200, 403]);
  await button(app, "Revoke prometheus").click();
  await button(app, "Revoke").click();
  await expect.poll(() => status("metrics")).toBe(401);
});

test("each role is offered what it may do, and a deleted user's page locks", async ({ page, server, api }) => {
  await server.seed({ ...nightly(api, ["accounts"]), "users/reader": { role: "viewer", password: PASSWORD } });
  await page.goto("triggers");
  await signIn(page, "reader");
  await expect(link(page, "nightly")).toBeVisible();
  for (const control of [button(page, "Run now: nightly"), link(page, "New trigger"), menu(page, "Users")]) {
    await expect(control).toBeHidden();
  }

  await server.seed({ "users/reader": { role: "operator" } });
  await expect(button(page, "Run now: nightly")).toBeVisible();
  await page.goto("sources/crm");
  await expect(page.getByText("Only an administrator may change this.")).toBeVisible();
  await expect(button(page, "Save")).toBeHidden();

  await server.api("DELETE", "users/reader");
  await expect(title(page)).toHaveText("Sign in");
});

test("a user changes their own password", async ({ page, server }) => {
  await server.seed({ "users/reader": { role: "viewer", password: PASSWORD } });
  await page.goto("account");
  await signIn(page, "reader");
  await fill(page, { "Current Password": PASSWORD, "New Password": "another long password" });
  // The live feed is cut at once. The reply with the new cookie is held until a request with the old one is refused.
  await page.route("**/session/password", async (route) => {
    const [request, refused] = [route.request(), page.waitForResponse((response) => response.status() === 401)];
    const reply = await fetch(request.url(), { method: "PUT", headers: await request.allHeaders(), body: request.postData() });
    await (await refused).finished();
    await route.fulfill({ status: reply.status, headers: Object.fromEntries(reply.headers), body: await reply.text() });
  });
  await button(page, "Change password").click();
  await expect(page.getByText("Your password is changed")).toBeVisible();
  await expect(title(page)).toHaveText("reader");
  await button(page, "Sign out").click();
  await signIn(page, "reader");
  await expect(page.getByRole("alert")).toContainText("wrong");
  await signIn(page, "reader", "another long password");
  await expect(link(page, "reader")).toBeVisible();
});

test("whoever signs in after a login has ended gets nothing of the last user's page", async ({ app, server }) => {
  await server.seed({ "users/second": { role: "administrator", password: PASSWORD } });
  await app.goto("tokens");
  await fill(app, { Name: "secret" });
  await field(app, "metrics").check();
  await button(app, "Make token").click();
  await expect(field(app, "Command")).toHaveValue(/HEDDLE_TOKEN=/);
  // An open question must not stand in the way of the login form.
  await button(app, "Revoke secret").click();
  await server.api("DELETE", "users/admin/sessions");
  await expect(title(app)).toHaveText("Sign in");
  await expect(field(app, "Command")).toHaveValue("");
  await signIn(app, "second");
  await expect(link(app, "second")).toBeVisible();
  await expect(app).toHaveURL(server.url);
  await expect(field(app, "Command")).toHaveCount(0);
});

test("a draft outlasts its user's login, but not their role or another user's sign-in", async ({ page, server, api }) => {
  const users = { "users/first": { role: "operator", password: PASSWORD }, "users/second": { role: "viewer", password: PASSWORD } };
  await server.seed({ ...nightly(api, []), ...users });
  await page.goto("triggers/nightly");
  await signIn(page, "first");
  await fill(page, { Schedule: "0 2 * * *" });
  await server.api("DELETE", "users/first/sessions");
  await signIn(page, "first");
  await expect(page.getByText("Unsaved changes")).toBeVisible();

  await server.seed({ "users/first": { role: "viewer" } });
  await expect(field(page, "Schedule")).toHaveValue("");
  await expect(button(page, "Save")).toBeHidden();

  // As another tab would, whose cookie is this one's too.
  await page.request.post("api/v1/session", { data: { user: "second", password: PASSWORD } });
  await expect(link(page, "second").or(button(page, "Sign in"))).toBeVisible();
});

test("a password that is reset on a stale page brings back neither a role nor a user", async ({ app, server }) => {
  await server.seed({ "users/ann": { role: "administrator", password: PASSWORD }, "users/bob": { role: "viewer", password: PASSWORD } });
  await app.goto("users");
  await button(app, "Edit ann").click();
  await server.seed({ "users/ann": { role: "viewer" } });
  await fill(app, { "New Password": "another long password" });
  await button(app, "Save").click();
  await expect(card(app, "User")).toContainText("Someone else has changed");
  await expect(field(app, "Role")).toHaveValue("viewer");
  await button(app, "Save").click();
  await expect(app.getByText("Saved ann.")).toBeVisible();

  await button(app, "Edit bob").click();
  await server.api("DELETE", "users/bob");
  await fill(app, { "New Password": "another long password" });
  await button(app, "Save").click();
  await expect(card(app, "User")).toContainText("changed or deleted");
  expect((await server.api("GET", "users")).items).toMatchObject([{ name: "admin" }, { name: "ann", role: "viewer" }]);
  await server.api("POST", "session", { user: "ann", password: "another long password" });
});
