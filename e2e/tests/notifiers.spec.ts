import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { SMTPServer } from "smtp-server";
import { button, card, expect, field, fill, menu, nightly, rows, runToEnd, save, test } from "../support/fixtures";

const PASSWORD = "Zq9/p@ss%41+x";

test("a mail server gets a test, one mail for two failures, and one when it is over", async ({ app, server, api }) => {
  const mails: { to: string[]; message: string }[] = [];
  const smtp = new SMTPServer({
    allowInsecureAuth: true,
    disabledCommands: ["STARTTLS"],
    disableReverseLookup: true,
    closeTimeout: 1,
    onAuth: ({ password }, _, done) => done(password === PASSWORD ? null : new Error("wrong"), { user: "heddle" }),
    onData: async (stream, { envelope }, done) => {
      mails.push({ to: envelope.rcptTo.map(({ address }) => address), message: await text(stream) });
      done();
    },
  });
  await once(smtp.listen(0, "127.0.0.1"), "listening");
  const url = (password: string) =>
    `smtp://heddle:${encodeURIComponent(password)}@127.0.0.1:${(smtp.server.address() as AddressInfo).port}`;
  const subjects = () => mails.map(({ message }) => /^Subject: (.*)\r$/m.exec(message)?.[1]);
  try {
    await app.goto("notifiers/~new");
    await fill(app, { Name: "ops", "Mail Server": url("other"), From: "heddle@example.com", To: "a@example.com, b@example.com" });
    await button(app, "Send a test").click();
    await expect(card(app, "Where to")).toContainText("code 535");
    await fill(app, { "Mail Server": url(PASSWORD) });
    await button(app, "Send a test").click();
    await expect(card(app, "Where to")).toContainText("The test was delivered");
    await save(app);
    await expect(field(app, "Mail Server")).toHaveValue(/:\*{8}@/);

    await server.seed(nightly(api, ["accounts"]));
    api.replies.set("/accounts", null);
    api.open();
    await runToEnd(server, "nightly");
    await runToEnd(server, "nightly");
    await menu(app, "Notifiers").click();
    await expect(card(app, "Open alerts")).toContainText("for ops");
    api.replies.delete("/accounts");
    await runToEnd(server, "nightly");
    await expect(card(app, "Open alerts")).toContainText("Nothing is wrong");
    await expect(rows(app, "Notifiers")).toContainText("Delivered");
    await expect.poll(subjects).toEqual([
      "[Heddle] A test of the notifier ops",
      "[Heddle] A run of nightly has failed",
      "[Heddle] Over: A run of nightly has failed",
    ]);
    expect(mails[1]).toEqual({ to: ["a@example.com", "b@example.com"], message: expect.stringContaining(`${server.url}runs/1`) });
  } finally {
    smtp.close();
  }
});
