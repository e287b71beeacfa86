import type { Page } from "@playwright/test";
import { furnish, visit } from "../support/everything";
import { button, expect, fill, test, title } from "../support/fixtures";
import type { Server } from "../support/server";

const PASSWORD = "a long enough password";
/** Buttons that only change what is shown. */
const READING = /^(Log|First|Previous|Next|Last|Try it|Try again|Go to the field)$/;

async function signInAs(page: Page, server: Server, role: string): Promise<void> {
  await server.seed({ "users/someone": { role, password: PASSWORD } });
  await page.goto("runs");
  await fill(page, { "User name": "someone", Password: PASSWORD });
  await button(page, "Sign in").click();
  await expect(title(page)).toHaveText("Runs");
}

/** The fields that take input, and the buttons and links that would change something. Filters do not count. */
async function offers(page: Page): Promise<string[]> {
  const fields = ":is(.field, .mapping) :is(input, textarea, select):not([readonly], :disabled)";
  const controls = page.locator(`main :is(${fields}, button:not(.sort, .opener, :disabled), a[href*="~new"]):visible`);
  const names = await controls.evaluateAll((all) => all.map((one) => one.id || (one.textContent ?? "")));
  return names.filter((name) => !READING.test(name));
}

test("a viewer is offered nothing that changes anything", async ({ page, server, api, collectors }) => {
  test.slow();
  const addresses = await furnish({ server, api, collectors }, (word) => word);
  await signInAs(page, server, "viewer");
  for (const address of [...addresses, "pipelines/~new", "collectors/~new"]) {
    await visit(page, address);
    expect.soft(await offers(page), address).toEqual([]);
  }
});

test("an operator is offered nothing that is for administrators", async ({ page, server, api, collectors }) => {
  await furnish({ server, api, collectors }, (word) => word);
  await signInAs(page, server, "operator");
  const lists = ["sources", "notifiers", "collectors", "users", "tokens"];
  for (const address of [...lists, "sources/crm", "sources/~new", "notifiers/chat", "settings", "collectors/~new"]) {
    await visit(page, address);
    expect.soft(await offers(page), address).toEqual([]);
  }
  await visit(page, "collectors/edge");
  const offered = await offers(page);
  expect(offered).toEqual(expect.arrayContaining(["field-labels", "Save", "Rename"]));
  expect(offered).not.toContain("New token");
});
