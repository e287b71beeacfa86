// Playwright needs its own build of Firefox, so Puppeteer drives the system's.
import puppeteer from "puppeteer-core";
import { expect, test } from "../support/fixtures";
import { program } from "../support/program";
import { ADMIN } from "../support/server";

test("in Firefox, a new administrator makes a pipeline, runs it and sees its rows", async ({ server }) => {
  await server.addFile("towns.csv", "id,town\n1,Tromsø\n2,Lisbon\n");
  const browser = await puppeteer.launch({ browser: "firefox", executablePath: program("firefox-esr", "firefox") });
  try {
    const [page, faults] = [await browser.newPage(), [] as unknown[]];
    page.on("pageerror", (error) => faults.push(error));
    await page.setViewport({ width: 1360, height: 860 });
    const press = (name: string) => page.locator(`:is(a, button)::-p-text(${name})`).click();
    const shows = (text: string) => expect.poll(() => page.evaluate(() => document.body.innerText)).toContain(text);

    await page.goto(server.setupLink);
    await shows("Password again");
    for (const input of await page.$$("input[type=password]")) await input.type(ADMIN.password);
    await press("Create the administrator");
    await shows("Overview");

    await page.goto(`${server.url}pipelines/~new`);
    await page.locator("[data-key=name]").fill("towns");
    await page.locator("[data-key='from.file']").fill("towns.csv");
    await press("Save");
    await press("Run now");
    await shows("Succeeded");
    await page.goto(`${server.url}warehouse/towns`);
    await shows("Tromsø");
    expect(faults).toEqual([]);
  } finally {
    await browser.close();
  }
});
