import { button, card, expect, field, link, rows, test } from "../support/fixtures";

test("a file is uploaded to a folder, replaced only when asked, and loaded from there", async ({ app, server }) => {
  await server.addFile("old.csv", "id\n1\n");
  await app.goto("sources/files");
  const upload = async (text: string) => {
    const choosing = app.waitForEvent("filechooser");
    await button(app, "Upload a file").click();
    await (await choosing).setFiles({ name: "a & b.csv", mimeType: "text/csv", buffer: Buffer.from(text) });
  };
  await upload("id\n7\n");
  const row = rows(app, "Files").filter({ hasText: "a & b.csv" });
  await expect(row).toContainText("1 kB");
  await upload(`id\n7\n8${"\n".repeat(2_800)}`);
  await button(app, "Replace").click();
  await expect(button(app, "Replace")).toBeHidden();
  await expect(row).toContainText("3 kB");
  await expect(card(app, "Files")).not.toContainText("heddle-draft");

  await link(row, "Load it").click();
  await expect(field(app, "File")).toHaveValue("a & b.csv");
  await field(app, "Name").fill("ab");
  await button(app, "Preview").click();
  await expect(rows(app, "Previewed rows")).toHaveText(["7", "8"]);
});
