import type { Page } from "@playwright/test";
import { test as base, expect, field, link, menu, title } from "../support/fixtures";
import { CLIENT, IdentityProvider, type Quirks } from "../support/provider";
import { freePort } from "../support/server";

process.env.HEDDLE_OIDC_CLIENT_SECRET = CLIENT.client_secret;

const test = base.extend<{ quirks: Quirks; everyone: string[] }>({
  quirks: [{}, { option: true }],
  everyone: [[], { option: true }],
  flags: async ({ quirks, everyone }, use) => {
    const [provider, address] = [new IdentityProvider(quirks), `127.0.0.1:${await freePort()}`];
    const issuer = await provider.listen(`http://${address}/api/v1/sso/callback`);
    const roles = ["--oidc-role", "data=operator", "--oidc-role", "ops=administrator", ...everyone];
    await use(["--listen", address, "--oidc-issuer", issuer, "--oidc-client-id", CLIENT.client_id, ...roles]);
    provider.stop();
  },
});

async function signOn(page: Page, name: string): Promise<void> {
  await page.context().clearCookies();
  await page.goto("triggers");
  await link(page, "Use single sign-on").click();
  await field(page, "Who").fill(name);
  await page.keyboard.press("Enter");
}

test("the provider's groups give the role, and one comes back to the page that was asked for", async ({ page, server }) => {
  await signOn(page, "data-1");
  await expect(title(page)).toHaveText("Triggers");
  await expect(menu(page, "Users")).toBeHidden();
  await signOn(page, "ops-1");
  await expect(menu(page, "Users")).toBeVisible();
  expect((await server.api("GET", "users")).items).toMatchObject([
    { name: "data-1", role: "operator", single_sign_on: true },
    { name: "ops-1", role: "administrator", single_sign_on: true },
  ]);
});

test("no group, another user's name and an answer that nobody asked for let nobody in", async ({ page, server }) => {
  await signOn(page, "sales-1");
  await expect(page.getByRole("alert")).toContainText("in no group");
  await server.api("PUT", "users/data-2", { role: "administrator", password: "a long enough password" });
  await signOn(page, "data-2");
  await expect(page.getByRole("alert")).toContainText("has your name");

  await page.request.get("api/v1/sso/start", { maxRedirects: 0 });
  await page.goto("api/v1/sso/callback?code=x&state=y");
  await expect(page.getByRole("alert")).toContainText("has failed");
  expect((await page.request.get("api/v1/session")).status()).toBe(401);
});

test("an address names a user only if the provider has verified it", async ({ page }) => {
  for (const [account, name] of Object.entries({ "data-verified": "ann@example.com", "data-unverified": "data-unverified" })) {
    await signOn(page, account);
    await expect(menu(page, name)).toBeVisible();
  }
});

test.describe("where everyone is a viewer", () => {
  test.use({ everyone: ["--oidc-role", "*=viewer"] });

  test("groups that are kept elsewhere are read, and none go missing in silence", async ({ page, server }) => {
    for (const account of ["ops-aggregated", "ops-distributed", "ops-ungrouped"]) {
      await signOn(page, account);
      await expect(menu(page, account)).toBeVisible();
    }
    await signOn(page, "ops-overflowing");
    await expect(page.getByRole("alert")).toContainText("does not say which groups");
    const { items } = await server.api("GET", "users");
    expect(items).toMatchObject([{ role: "administrator" }, { role: "administrator" }, { role: "viewer" }]);
    await expect.poll(server.log).toContain('no claim `groups` for "ops-ungrouped"');
  });
});

for (const listed of [["client_secret_post"], ["client_secret_basic", "client_secret_post"]] as const) {
  test.describe(`where the provider lists ${listed.join(" and ")}`, () => {
    test.use({ quirks: { method: "client_secret_post", listed: [...listed] } });

    test("the secret goes in the form", async ({ page }) => {
      await signOn(page, "data-1");
      await expect(title(page)).toHaveText("Triggers");
    });
  });
}
