// How long the editors take to redraw a prediction for 10,000 elements. Run it with `scripts/bench what-if`.
import type { Page } from "@playwright/test";
import { button, card, expect, field, runToEnd, test } from "../support/fixtures";
import { timedApi } from "../support/timed-api";

const ELEMENTS = Number(process.env.HEDDLE_BENCH_ELEMENTS ?? 10_000);
const SOURCES = 4;
const TARGET_MS = 100;

/** From each input to the first frame after the chart has changed. */
async function measure(app: Page, what: string, label: string, values: string[]): Promise<void> {
  const times: number[] = [];
  for (const value of values) {
    const redraw = (input: HTMLInputElement, typed: string) =>
      new Promise<number>((done) => {
        const chart = () => document.querySelector(".prediction")?.outerHTML;
        const [before, began] = [chart(), performance.now()];
        const look = () => (chart() === before ? requestAnimationFrame(look) : setTimeout(() => done(performance.now() - began)));
        input.value = typed;
        input.dispatchEvent(new Event("input", { bubbles: true }));
        requestAnimationFrame(look);
      });
    times.push(await field(app, label).evaluate(redraw, value));
    // The editor checks the whole configuration once the typing has paused.
    await app.waitForTimeout(1_000);
  }
  times.sort((a, b) => a - b);
  const [median, slowest] = [times[times.length >> 1], times[times.length - 1]];
  const verdict = median < TARGET_MS ? "met" : "MISSED";
  console.log(`  ${what}: median ${median.toFixed(0)} ms, at most ${slowest.toFixed(0)}; target ${TARGET_MS}: ${verdict}`);
}

test("what-if", async ({ app, server }) => {
  const { url } = await timedApi([]);
  const source = (n: number) => [`s${n}`, { kind: "http", url, threads_per_trigger: 8 }];
  const pipeline = (n: number) => {
    const [from, after] = [{ source: `s${n % SOURCES}`, path: `/?ms=${(n * 7) % 40}` }, n % 10 === 9 ? [`e${n - 5}`] : []];
    return [`e${n}`, { trigger: "t", after, from, to: { source: "out" } }];
  };
  const many = (length: number, make: (n: number) => unknown[]) => Object.fromEntries(Array.from({ length }, (_, n) => make(n)));
  const sources = { ...many(SOURCES, source), out: { kind: "http", url } };
  await server.api("POST", "config/apply", { config: { sources, triggers: { t: {} }, pipelines: many(ELEMENTS, pipeline) } });
  await runToEnd(server, "t");

  console.log(`\nRedrawing the predicted run time of ${ELEMENTS} elements on ${SOURCES} sources, in Chromium`);
  const counts = ["5", "9", "11", "13", "17", "21", "27"];
  await app.goto("triggers/t");
  await expect(button(card(app, "Predicted run time"), "Apply")).toBeVisible();
  await measure(app, "a trigger's Max, with its suggestion", "Max Concurrent Threads", counts);
  await app.goto("sources/s0");
  await expect(card(app, "Predicted run time")).toContainText(/sweet spot|costs a run/);
  await measure(app, "a source's threads", "Threads per Trigger execution", counts);
  await measure(app, "a source's Max Threads, which changes every bar", "Max Threads", counts);
});
