// How long the list of 10,000 pipelines and their grid take to draw. Run it with `scripts/bench lists`.
import type { Page } from "@playwright/test";
import { expect, rows, runToEnd, test } from "../support/fixtures";
import { timedApi } from "../support/timed-api";

const PIPELINES = Number(process.env.HEDDLE_BENCH_ELEMENTS ?? 10_000);
const RUNS = Number(process.env.HEDDLE_BENCH_RUNS ?? 25);
const TARGET_MS = 200;

/** From a click on a link to the first frame with 50 rows that `selector` finds. It includes the server's answer. */
async function measure(app: Page, what: string, href: string, selector: string): Promise<void> {
  const draw = ([href, selector]: string[]) =>
    new Promise<number>((done) => {
      const [anchor, began] = [document.body.appendChild(Object.assign(document.createElement("a"), { href })), performance.now()];
      const isDrawn = () => document.querySelectorAll(selector).length >= 50;
      const look = () => (isDrawn() ? setTimeout(() => done(performance.now() - began)) : requestAnimationFrame(look));
      anchor.click();
      anchor.remove();
      requestAnimationFrame(look);
    });
  const times: number[] = [];
  for (let turn = 0; turn < 7; turn++) {
    await app.getByRole("link", { name: "Settings", exact: true }).first().click();
    await expect(app.getByText("Runs to Keep")).toBeVisible();
    times.push(await app.evaluate(draw, [href, selector]));
  }
  times.sort((a, b) => a - b);
  const verdict = times[3] < TARGET_MS ? "met" : "MISSED";
  console.log(`  ${what}: median ${times[3].toFixed(0)} ms, at most ${times[6].toFixed(0)}; target ${TARGET_MS}: ${verdict}`);
}

test("lists", async ({ app, server }) => {
  const { url } = await timedApi([]);
  // Each tenth is in trouble, since its file is missing.
  await server.addFile("rows.csv", "id\n");
  const pipeline = (n: number) => {
    const from = n % 10 === 0 ? { source: "files", file: "missing.csv" } : { source: "api", path: "/?ms=0" };
    return [`e${n}`, { trigger: "t", from, to: { source: "api" } }];
  };
  const pipelines = Object.fromEntries(Array.from({ length: PIPELINES }, (_, n) => pipeline(n)));
  const sources = { api: { kind: "http", url, threads_per_trigger: 8 } };
  await server.api("POST", "config/apply", { config: { sources, triggers: { t: {} }, pipelines } });
  for (let run = 0; run < RUNS; run++) await runToEnd(server, "t");

  console.log(`\nDrawing ${PIPELINES} pipelines after ${RUNS} runs, in Chromium`);
  await app.goto("pipelines");
  await expect(rows(app, "Pipelines")).toHaveCount(50);
  await measure(app, "the list", "pipelines", "tbody .recent");
  await measure(app, "the list, in trouble and by last success", "pipelines?trouble=yes&sort=Last+success", "tbody .recent");
  await measure(app, "the trigger's grid", "triggers/t?tab=grid", ".run-grid tbody tr");
  await measure(app, "the list of troubles", "troubles", "tbody .prose");
});
