import { AxeBuilder } from "@axe-core/playwright";
import type { Page } from "@playwright/test";
import { button, card, expect, field, link, rows, runStatus, runToEnd, test } from "../support/fixtures";
import { timedApi } from "../support/timed-api";

const THREADS = "Threads per Trigger execution";

/** One element takes as long as the two others together, so two threads are enough. */
function uneven(url: string): Record<string, object> {
  const element = (ms: number) => ({ trigger: "nightly", from: { source: "crm", path: `/?ms=${ms}` } });
  return {
    "sources/crm": { kind: "http", url },
    "triggers/nightly": { max_concurrent_threads: 1 },
    "pipelines/accounts": element(2_000),
    "pipelines/leads": element(2_000),
    "pipelines/orders": element(5_000),
  };
}

async function audit(page: Page): Promise<void> {
  const tags = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"];
  const { violations } = await new AxeBuilder({ page }).withTags(tags).setLegacyMode().analyze();
  expect(violations.flatMap(({ id, nodes }) => nodes.map((node) => [id, node.html]))).toEqual([]);
}

test("a suggestion is applied in a click, and the next run matches it", async ({ app, server }) => {
  const api = await timedApi();
  await server.seed(uneven(api.url));
  await app.goto("triggers/nightly");
  const prediction = card(app, "Predicted run time");
  await expect(prediction).toContainText("After a first run");

  await app.goto(`runs/${await runToEnd(server, "nightly")}`);
  const why = app.getByRole("note", { name: "Why it took this long" });
  await expect(why).toContainText(/cost this run .* With 2 threads on crm and Max Concurrent Threads 2 it would take/);
  await link(why, "Change it").click();
  await expect(prediction).toContainText("from the last run");
  await expect(prediction).toContainText(/With 2 threads on crm and Max Concurrent Threads 2 .* That is extrapolated/);
  const promised = Number(/would take ([\d.]+) s/.exec(await prediction.innerText())?.[1]);
  await button(prediction, "Try it").click();
  await expect(prediction.getByRole("button", { name: /^2 threads: .*extrapolated$/ })).toBeVisible();
  expect(await server.api("GET", "sources/crm")).not.toHaveProperty("threads_per_trigger");
  await audit(app);

  await button(prediction, "Apply").click();
  await expect(prediction).toContainText("These limits are the sweet spot.");
  await expect(field(app, "Max Concurrent Threads")).toHaveValue("2");
  await button(app, "Run now").click();
  await expect(rows(app, "Waiting elements").first()).toContainText("~");
  await expect(runStatus(app).last()).toContainText("Succeeded");
  await expect(why).toContainText("No limit slowed this run. Its longest element, orders");
  const { seconds } = await server.api<{ seconds: number }>("GET", "runs/2");
  // Wide enough for a busy machine. In name order it would take 7 s, and on one thread 9 s.
  expect([api.seen.peak, Math.abs(seconds - promised) < 1.2]).toEqual([2, true]);
});

test("a run's advice is applied on its page, after what it does to other triggers is shown", async ({ app, server }) => {
  const { url } = await timedApi();
  const element = (trigger: string) => ({ trigger, from: { source: "crm", path: "/?ms=600" } });
  await server.seed({
    "sources/crm": { kind: "http", url, threads_per_trigger: 2, max_threads: 1 },
    "triggers/nightly": {},
    "triggers/weekly": {},
    "pipelines/accounts": element("nightly"),
    "pipelines/leads": element("nightly"),
    "pipelines/quotes": element("weekly"),
  });
  const run = await runToEnd(server, "nightly");
  for (const page of ["sources/crm", "triggers/nightly"]) {
    await app.goto(page);
    await expect(card(app, "Predicted run time")).toContainText(/Max Threads of 1 on crm costs a run .* With Max Threads 2 on crm/);
    await expect(card(app, "Predicted run time")).not.toContainText("sweet spot");
  }
  await app.goto(`runs/${run}`);
  const why = app.getByRole("note", { name: "Why it took this long" });
  await button(why, "Apply").click();
  await expect(why.getByRole("listitem")).toHaveText([/nightly .* instead of/, /weekly has not run yet/]);
  expect(await server.api("GET", "sources/crm")).toHaveProperty("max_threads", 1);
  await audit(app);
  await button(why, "Apply to all of them").click();
  await expect(app.getByText("Applied Max Threads 2 on crm.")).toBeVisible();
  await expect(button(why, "Apply")).toBeHidden();
  expect(await server.api("GET", "sources/crm")).toMatchObject({ max_threads: 2, threads_per_trigger: 2 });
});

test("a source's editor shows the effect on its triggers as the user types", async ({ app, server }) => {
  const { url } = await timedApi();
  await server.seed({ ...uneven(url), "triggers/nightly": {}, "triggers/weekly": {} });
  await server.seed({ "pipelines/quotes": { trigger: "weekly", from: { source: "crm" } } });
  await runToEnd(server, "nightly");
  await app.goto("sources/crm");
  const effect = card(app, "Predicted run time");
  const chosen = effect.getByRole("group", { name: "nightly" }).getByRole("button", { pressed: true });
  await expect(effect).toContainText("weekly It has not run yet", { useInnerText: true });
  await expect(chosen).toHaveAccessibleName(/^1 thread: [^,]*$/);
  await field(app, THREADS).fill("3");
  await expect(chosen).toHaveAccessibleName(/^3 threads: .*, extrapolated$/);
  await field(app, THREADS).fill("many");
  await expect(effect).toContainText("Mend the limits");
  await field(app, THREADS).fill("auto");
  await expect(card(app, "What auto has decided")).toContainText("It has decided nothing yet");
  await field(app, THREADS).fill("3");
  await audit(app);

  await button(effect, "Apply").click();
  await expect(effect).toContainText("2 threads is the sweet spot");
  await expect.poll(() => server.api("GET", "sources/crm")).toHaveProperty("threads_per_trigger", 2);
});

test("the Run tab charts the Thread Counts tried and the decisions of auto", async ({ app, server }) => {
  const { url } = await timedApi();
  await server.addFile("rows.csv", ["n", ...Array.from({ length: 60 }, (_, n) => n)].join("\n"));
  await server.seed({
    "sources/crm": { kind: "http", url },
    "pipelines/push": { from: { source: "files", file: "rows.csv" }, to: { source: "crm", path: "/?ms=100" } },
  });
  await app.goto("pipelines/push?tab=run");
  const speeds = card(app, "Speed by Thread Count");
  await expect(speeds).toContainText("Run it with several Thread Counts");
  for (const [typed, words] of [["4", "4 threads"], ["auto", "auto"]]) {
    await field(app, "Thread Count").fill(typed);
    await card(app, "Next run").getByRole("button", { name: `Run with ${words}` }).click();
    await expect(speeds.getByRole("button", { pressed: true })).toHaveAccessibleName(new RegExp(`^${words}: \\d`));
  }
  await expect(card(app, "What auto has decided")).toContainText(/Settled on \d+ thread/);
  await expect(rows(app, "Latest decisions").first()).toContainText("/s");
  await audit(app);
  await speeds.getByRole("button", { name: /^4 threads/ }).click();
  await expect(field(app, "Thread Count")).toHaveValue("4");
});
