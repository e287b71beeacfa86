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
  await page.reload();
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
  await button(page, "Change password").click();
  await expect(page.getByText("Your password is changed")).toBeVisible();
  await button(page, "Sign out").click();
  await signIn(page, "reader");
  await expect(page.getByRole("alert")).toContainText("wrong");
  await signIn(page, "reader", "another long password");
  await expect(link(page, "reader")).toBeVisible();
});
