// The undo preview of changes whose author is ambiguous.

const { navigateByClick, navigateByKeyboard, pressKey } = require("./support/navigation");
const { test, expect, checkPage, getButton, getHeading, getLink } = require("./support/test");

// Without the write log, every change during a command is unsure.
test.use({ agentEnvironment: { ARA_WRITE_LOG: "off" } });

/** Runs a command that writes `paths`. A person appends to each while it runs. */
async function writeUnsureFiles(session, laptop, paths, line) {
  const gate = `gate-${line}`;
  const command = `for path in ${paths.join(" ")}; do echo ${line} >> $path; done; until [ -e target/${gate} ]; do sleep 0.1; done`;
  const turn = session.applyTurn("Bake", ["shell.run", { command }]);
  await expect.poll(() => laptop.read(paths.at(-1))).toContain(line);
  for (const path of paths) laptop.write(path, `${laptop.read(path)}mine after ${line}\n`);
  laptop.write(`target/${gate}`, "");
  await turn;
}

test.beforeEach(({ laptop }) => laptop.write("target/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n"));

test("an unsure file that changed after the preview is not undone", async ({ page, hub, laptop }) => {
  laptop.write("notes.txt", "start\n");
  const session = await hub.beginSession("claude-code", "Bake the lighting");
  await writeUnsureFiles(session, laptop, ["notes.txt"], "first");
  await page.goto(`${session.url}/undo`);
  await writeUnsureFiles(session, laptop, ["notes.txt"], "second");
  await page.getByRole("checkbox", { name: "notes.txt" }).check();
  await navigateByClick(getButton(page, "Roll back"));
  await expect(page.getByRole("alert")).toContainText("nothing was undone");
  await expect(page.locator(".diff")).toContainText("mine after second");
  expect(laptop.read("notes.txt")).toContain("mine after second");
});

test("a directory's checkbox selects its unsure files", async ({ page, hub, laptop }) => {
  const paths = ["maps/a.txt", "maps/b.txt", "maps2/c.txt", "d.txt"];
  for (const path of paths) laptop.write(path, "start\n");
  const session = await hub.beginSession("claude-code", "Bake the lighting");
  await writeUnsureFiles(session, laptop, paths, "first");
  await page.goto(`${session.url}/undo`);
  await page.getByRole("checkbox", { name: /^All \d/ }).check();
  await expect(page.getByRole("checkbox", { checked: false })).toHaveCount(0);
  await page.getByRole("checkbox", { name: /^All \d/ }).uncheck();
  await page.getByRole("checkbox", { name: "All in maps/" }).check();
  await checkPage(page, "preview-directories");
  await navigateByClick(getButton(page, "Roll back"));
  await expect(getHeading(page)).toHaveText("Undone");
  expect(paths.map((path) => laptop.read(path) === "start\n")).toEqual([true, true, false, false]);
});

test("of the unsure files, only the selected ones are undone", async ({ page, hub, laptop }) => {
  const session = await hub.beginSession("claude-code", "Bake the lighting");
  await session.call("session.grant", { scopes: ["net"] });
  await session.applyTurn("Ask for soft shadows", ["file.write", { path: "light.json", content: '{"shadows": "soft"}\n' }]);
  const command = "echo baked > yard.lightmap; until [ -s todo.txt ]; do sleep 0.1; done";
  const bakeTurn = session.applyTurn("Bake", ["shell.run", { command }]);
  await expect.poll(() => laptop.read("yard.lightmap")).toBe("baked\n");
  laptop.write("todo.txt", "Paint the gate.\n");
  await bakeTurn;

  await page.goto(session.url);
  await navigateByClick(getLink(page, "Roll back all"));
  await expect(page.getByRole("checkbox", { checked: false })).toHaveCount(2);
  await expect(page.getByText("Paint the gate.")).toBeVisible();
  await expect(page.getByRole("heading", { name: "What cannot be undone" })).toBeVisible();
  await checkPage(page, "preview-unsure");
  await pressKey(page.getByRole("checkbox", { name: "yard.lightmap" }), "Space");
  await navigateByKeyboard(getButton(page, "Roll back"));
  await expect(page.getByRole("listitem")).toHaveText(["todo.txt", /yard\.lightmap.*network/]);
  expect(["light.json", "yard.lightmap", "todo.txt"].map((path) => laptop.read(path))).toEqual([null, null, "Paint the gate.\n"]);
  await checkPage(page, "undone-unsure");
});
