import { defineConfig } from "@playwright/test";
import { program } from "./support/program";

const chromium = { launchOptions: { executablePath: program("chromium") } };

export default defineConfig({
  testDir: "tests",
  fullyParallel: true,
  workers: 2,
  forbidOnly: true,
  reporter: "list",
  // Nothing waits for these on a good day. They leave room for a debug build on a busy machine.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  use: {
    actionTimeout: 30_000,
    viewport: { width: 1360, height: 860 },
    screenshot: "only-on-failure",
  },
  projects: [
    { name: "chromium", use: { ...chromium, timezoneId: "UTC" } },
    { name: "west", grep: /@dates/, use: { ...chromium, timezoneId: "America/Los_Angeles" } },
    { name: "east", grep: /@dates/, use: { ...chromium, timezoneId: "Pacific/Chatham" } },
  ],
});
