import { furnish, visit } from "../support/everything";
import { expect, test } from "../support/fixtures";

/** They differ only at their ends. */
const long = (word: string) => word.padStart(60, "quarterly_revenue_by_region_and_product_line_for_the_board_");

/** Runs in the page: what is out of view, or is cut short or spills out of its box. */
function faults(): string[] {
  const found = document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : [];
  const shown = (selector: string) => [...document.querySelectorAll(selector)].filter((one) => one.checkVisibility());
  // Collected data may scroll sideways.
  for (const one of shown("main :is(.pill, button, .button, h1, .failed-rows .prose):not(th *, .offers *)")) {
    const box = one.closest(".scroll, .card, main")?.getBoundingClientRect();
    if (box && one.getBoundingClientRect().right > box.right + 1) found.push(`out of view: ${one.textContent}`);
  }
  for (const one of shown("main :is(.card, .note, .lines > li, .node, .node > *, .edge > span, td:not(.datum))")) {
    const spills = one.scrollWidth > one.clientWidth + 1 || (one.matches(".node") && one.clientHeight > (one.parentElement?.clientHeight ?? 0));
    if (spills) found.push(`does not fit: ${one.className} ${one.textContent?.slice(0, 80)}`);
  }
  return found;
}

for (const [screen, viewport] of Object.entries({ laptop: { width: 1280, height: 800 }, phone: { width: 375, height: 720 } })) {
  test(`names of 60 characters push nothing out of view on a ${screen}`, async ({ app, server, api, collectors }) => {
    test.slow();
    await app.setViewportSize(viewport);
    await server.seed({ [`users/${long("user")}`]: { role: "viewer", password: "a long enough password" } });
    await server.api("POST", "tokens", { name: long("token"), scopes: ["read"] });
    for (const address of await furnish({ server, api, collectors }, long)) {
      await visit(app, address);
      expect.soft(await app.evaluate(faults), address).toEqual([]);
    }
  });
}
