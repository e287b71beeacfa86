import { defineConfig } from "@playwright/test";
import tests from "../playwright.config";

export default defineConfig({ ...tests, testDir: ".", workers: 1, timeout: 900_000, expect: { timeout: 600_000 } });
