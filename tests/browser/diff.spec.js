const { navigateByClick } = require("./support/navigation");
const { test, expect, checkPage, getLink, getButton } = require("./support/test");

const getFile = (page, path) => page.locator(".file").filter({ has: page.locator("summary", { hasText: path }) });

test("a diff shows modes, links and line endings, and one file is undone", async ({ page, hub, laptop }) => {
  laptop.write("build.sh", "make all\n");
  laptop.write("notes.txt", "first line\n");
  laptop.write("old.txt", "moved\n");
  const session = await hub.beginSession("claude-code", "Tidy up");
  const command = "echo 'make test' > build.sh; chmod +x build.sh; ln -s notes.txt link; printf 'first line\\r\\n' > notes.txt; mv old.txt new.txt";
  await session.applyTurn("Tidy up", ["shell.run", { command }]);
  await page.goto(`${session.url}/diff`);
  await expect(getFile(page, "build.sh")).toContainText("to 100755");
  await expect(getFile(page, "build.sh").locator("mark")).toHaveText(["all", "test"]);
  await expect(getFile(page, "link")).toContainText("symbolic link");
  await expect(getFile(page, "notes.txt").locator("mark")).toHaveText("^M");
  await checkPage(page, "diff-metadata");

  await navigateByClick(getLink(getFile(page, "new.txt"), "Undo this file"));
  await navigateByClick(getButton(page, "Roll back"));
  expect(["old.txt", "new.txt", "build.sh"].map((path) => laptop.read(path))).toEqual(["moved\n", null, "make test\n"]);
});

test("a large change is shown whole on its own page", async ({ page, hub, laptop: _ }) => {
  const session = await hub.beginSession("claude-code", "Generate");
  const content = `${`${"x".repeat(99)}\n`.repeat(1000)}the last line\n`;
  await session.applyTurn("Generate", ["file.write", { path: "data.txt", content }]);
  await page.goto(`${session.url}/diff`);
  await expect(page.getByText("the last line")).toHaveCount(0);
  await navigateByClick(getLink(page, "Show the whole change"));
  await expect(page.getByText("the last line")).toBeVisible();
});
