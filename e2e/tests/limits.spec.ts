import type { Page } from "@playwright/test";
import { button, card, expect, field, fill, nightly, rows, runStatus, save, test } from "../support/fixtures";

const cell = (page: Page, day: string, hour: number) => page.locator(`[data-day=${day}] [data-hour="${hour}"]`);

test("a window is closed in mid-run, shows as the reason, and is opened again", { tag: "@dates" }, async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts", "leads"]));
  const { id } = await server.api<{ id: number }>("POST", "triggers/nightly/runs");
  await expect.poll(() => api.held).toBe(1);

  await app.goto("sources/crm");
  await button(app, "Add window").click();
  const window = app.getByRole("group", { name: "Window 1" });
  const hour = (later: number) => `${(new Date().getUTCHours() + later) % 24}:00`;
  for (const [label, text] of Object.entries({ Days: "", From: hour(0), To: hour(3), "Max Threads": "0" })) {
    await field(window, label).fill(text);
  }
  await save(app);
  await expect(card(app, "Threads now")).toContainText(/A window has closed crm \(until .*, in [23] h/);
  api.open();

  await app.goto(`runs/${id}`);
  await expect(rows(app, "Waiting elements")).toHaveText([/leads.*A window has closed crm \(until .*~[23] h/]);
  expect(api.asked).toEqual(["/accounts"]);

  await app.goto("sources/crm");
  await button(app, "Remove window 1").click();
  await save(app);
  await app.goto(`runs/${id}`);
  await expect(runStatus(app).last()).toContainText("Succeeded");
  await expect(app.getByRole("note", { name: "Why it took this long" })).toContainText("A window of crm cost this run");
});

test("dragging across the week adds a window, and a wrong one says what is wrong", { tag: "@dates" }, async ({ app, server, api }) => {
  await server.seed(nightly(api, ["accounts"]));
  await app.goto("sources/crm");
  await cell(app, "thu", 17).dragTo(cell(app, "tue", 8));
  const window = app.getByRole("group", { name: "Window 1" });
  await expect(field(window, "Max Threads")).toBeFocused();
  await field(window, "Max Threads").fill("2");
  await expect(app.locator(".week b")).toHaveText(["2 threads", "2 threads", "2 threads"]);
  await fill(app, { "Time Zone": "Europe/Berlin" });
  await save(app);
  const windows = [{ days: "tue-thu", from: "08:00", to: "18:00", max_threads: 2 }];
  expect(await server.api("GET", "sources/crm")).toMatchObject({ timezone: "Europe/Berlin", windows });

  await field(window, "Days").fill("tue-thx");
  await button(app, "Save").click();
  await expect(window).toContainText("which is no day");
});

test("a source's health holds a run back, and its page shows the reading", async ({ app, server, api }) => {
  api.replies.set("/health", { load: 93 });
  api.open();
  await server.seed(nightly(api, ["accounts"]));
  await app.goto("sources/crm");
  for (const [label, text] of Object.entries({ Path: "/health", "Value At": "/load", Maximum: "80.5", Every: "1s" })) {
    await field(card(app, "Health"), label).fill(text);
  }
  await button(app, "Test connection").click();
  await expect(card(app, "Connection")).toContainText("its health reads 93");
  await save(app);

  const { id } = await server.api<{ id: number }>("POST", "triggers/nightly/runs");
  const words = "The health of crm reads 93, above its maximum of 80.5, so it gets no threads";
  await expect(card(app, "Threads now")).toContainText(words);
  await expect(card(app, "The last day")).toContainText("peak 93");
  await app.goto(`runs/${id}`);
  await expect(rows(app, "Waiting elements")).toContainText([words]);
  api.replies.set("/health", { load: 12 });
  await expect(runStatus(app).last()).toContainText("Succeeded");
  await expect(app.getByRole("note", { name: "Why it took this long" })).toContainText("The health of crm cost this run");
});
