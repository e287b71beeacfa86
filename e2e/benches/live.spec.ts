// From an element's end until it is on screen, in a run of 10,000 with 50 clients. Run it with `scripts/bench live`.
import { once } from "node:events";
import WebSocket from "ws";
import { expect, figure, rows, test } from "../support/fixtures";
import { AUTHORIZED } from "../support/server";
import { timedApi } from "../support/timed-api";

const ELEMENTS = 10_000;
const CLIENTS = 50;
/** The first page of the list, whose elements end one by one while the others churn. */
const LISTED = 25;
const WATCHED_MS = 20_000;
const TARGET_MS = 250;

interface Element {
  name: string;
  attempts: { ended_at: string | null }[];
}

function report(what: string, delays: number[]): void {
  delays.sort((a, b) => a - b);
  const [median, p99] = [0.5, 0.99].map((share) => delays[Math.ceil(share * delays.length) - 1]);
  console.log(`  ${what}, ${delays.length} changes: median ${median} ms, p99 ${p99}; target ${TARGET_MS}: ${p99 <= TARGET_MS ? "met" : "MISSED"}`);
}

test("live", async ({ app, server }) => {
  const { url } = await timedApi([]);
  const pipelines = Array.from({ length: ELEMENTS }, (_, n): [string, object] => {
    const [source, ms] = n < LISTED ? ["slow", 16_000 + 530 * n] : ["quick", 60 + (n % 40)];
    return [`e${String(n).padStart(5, "0")}`, { trigger: "t", from: { source, path: `/?ms=${ms}` }, to: { source: "quick" } }];
  });
  const sources = { slow: { kind: "http", url, threads_per_trigger: LISTED }, quick: { kind: "http", url, threads_per_trigger: 8 } };
  await server.api("POST", "config/apply", { config: { sources, triggers: { t: {} }, pipelines: Object.fromEntries(pipelines) } });
  const { id } = await server.api<{ id: number }>("POST", "triggers/t/runs");

  // The others only take in what they are sent, since their browsers would be on other machines.
  const listen = async () => {
    const socket = new WebSocket(`${server.url.replace("http", "ws")}api/v1/live`, { headers: AUTHORIZED, skipUTF8Validation: true });
    await once(socket, "open");
    socket.send(JSON.stringify({ watch: id }));
    await new Promise<void>((done) => socket.on("message", (frame: Buffer) => frame.includes('"watched"') && done()));
    return socket;
  };
  const others = await Promise.all(Array.from({ length: CLIENTS - 1 }, listen));
  await app.goto(`runs/${id}`);
  await expect(rows(app, "Elements")).toHaveCount(LISTED);

  const watch = (done: HTMLElement, length: number) =>
    new Promise<{ counts: [number, number][]; listed: Record<string, number> }>((resolve) => {
      const [counts, listed, until] = [[] as [number, number][], {} as Record<string, number>, Date.now() + length];
      const running = new Set<string>();
      const look = () => {
        counts.push([Number(/([\d,]+) of/.exec(done.textContent ?? "")?.[1].replaceAll(",", "")), Date.now()]);
        for (const row of document.querySelectorAll<HTMLTableRowElement>('table[aria-label="Elements"] tbody tr')) {
          const name = row.cells[0].textContent ?? "";
          if (!row.textContent?.includes("Succeeded")) running.add(name);
          else if (running.delete(name)) listed[name] = Date.now();
        }
        if (Date.now() < until) requestAnimationFrame(look);
        else resolve({ counts, listed });
      };
      requestAnimationFrame(look);
    });
  const { counts, listed } = await figure(app, "Elements done").evaluate(watch, WATCHED_MS);
  expect(others.filter((socket) => socket.readyState === WebSocket.OPEN)).toHaveLength(CLIENTS - 1);
  others.forEach((socket) => socket.terminate());

  const ends = new Map<string, number>();
  for (let offset = 0; offset < ELEMENTS; offset += 1_000) {
    const { items } = await server.api<{ items: Element[] }>("GET", `runs/${id}/elements?limit=1000&offset=${offset}`);
    for (const { name, attempts } of items) if (attempts[0]?.ended_at) ends.set(name, Date.parse(attempts[0].ended_at));
  }
  const inOrder = [...ends.values()].sort((a, b) => a - b);
  const delays = counts.slice(1).flatMap(([count, at], frame) => inOrder.slice(counts[frame][0], count).map((end) => at - end));
  console.log(`\nFrom an element's end to the next frame that shows it, with ${ELEMENTS} elements and ${CLIENTS} clients`);
  report("the run's count", delays);
  report("its row in the list", Object.entries(listed).map(([name, at]) => at - (ends.get(name) ?? 0)));
});
