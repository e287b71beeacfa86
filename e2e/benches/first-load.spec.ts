// What the app sends on a first visit, and on a second. Run it with `scripts/bench first-load`.
import { expect, test, title } from "../support/fixtures";

const TARGET_BYTES = 1_000_000;

test("first-load", async ({ app, server }) => {
  const visit = async () => {
    await app.goto("runs");
    await expect(title(app)).toBeVisible();
    return app.evaluate(() => {
      const loaded = [...performance.getEntriesByType("navigation"), ...performance.getEntriesByType("resource")];
      return (loaded as PerformanceResourceTiming[]).reduce((bytes, entry) => bytes + entry.transferSize, 0);
    });
  };
  const [first, second] = [await visit(), await visit()];
  const gzipped = await fetch(`${server.url}assets/app_bg.wasm`, { headers: { "accept-encoding": "gzip" } });
  console.log(`\nThe app's first load is ${first} bytes, and the next ${second}; target ${TARGET_BYTES}: ${first < TARGET_BYTES ? "met" : "MISSED"}`);
  console.log(`  without brotli its WebAssembly alone is ${gzipped.headers.get("content-length")} bytes`);
});
