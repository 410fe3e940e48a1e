const { withUpdatesPaused, navigateByClick, navigateByKeyboard } = require("./support/navigation");
const { test, expect, checkPage, getLink, getButton, getHeading } = require("./support/test");

const PLAYER = `export class Player {
  speed = 4;
  jumpHeight = 1.2;

  update(input, seconds) {
    this.x += input.x * this.speed;
    if (input.jump && this.grounded) this.jump();
  }
}
`;
const SCENE = {
  id: "sc_akzn9ftc",
  entities: {
    en_7hq2mx4d: { name: "Gate", parent: null, components: { Transform: { x: 1, y: 0 }, Hinge: { locked: true } } },
    en_c3vr8kpw: { name: "Old crate", parent: null, components: { Transform: { x: 6, y: 2 } } },
  },
};

const buildWrite = (path, content) => ["file.write", { path, content }];
const buildEdit = (path, old, replacement) => ["file.edit", { path, old, new: replacement }];
const getTurnItem = (page, why) => page.getByRole("listitem").filter({ hasText: why });

test("a session's turns appear without a reload, with their diffs and output", async ({ page, hub, laptop }) => {
  laptop.write("src/player.js", PLAYER);
  laptop.write("levels/yard.scene", JSON.stringify(SCENE, null, 2));
  laptop.write("notes.txt", "The gate should open inwards.\n");
  laptop.write("check.sh", "printf '\\033[32mok\\033[0m 1 the gate opens\\nok 2 <b>walls</b> hold\\n'; echo '1 slow check' >&2\n");
  const reviewer = await hub.beginSession("reviewer", "Read through the levels");
  await reviewer.applyTurn("Note what is missing", buildWrite("review.txt", "The yard has no fence.\n"));
  await reviewer.call("session.end");
  await (await hub.beginSession("codex", "Tune the camera")).applyTurn("Follow more closely", buildWrite("src/camera.js", "export const lag = 0.1;\n"));
  const session = await hub.beginSession("claude-code", "Block out the yard");
  await navigateByClick(getLink(page, "Block out the yard"));
  await expect(page.getByText("Nothing has been changed yet")).toBeVisible();

  await session.applyTurn(
    "Fence the yard, and move the gate to the path",
    ["entity.create", { name: "Fence", components: { Transform: { x: 0, y: 0 }, Collider: { width: 12 } } }],
    ["entity.set", { entity: "Gate", field: "Transform.x", value: 4.5 }],
    ["entity.set", { entity: "Gate", field: "Hinge.locked", value: false }],
    ["entity.delete", { entity: "Old crate" }],
  );
  await session.call("session.checkpoint", { label: "Layout done" });
  await session.applyTurn("Walk at the same speed at any frame rate", buildEdit("src/player.js", "this.speed;", "this.speed * seconds;"));
  await session.applyTurn("Keep the notes with the docs", ["file.move", { from: "notes.txt", to: "docs/yard.txt" }]);
  await session.applyTurn("Check that the level still loads", ["shell.run", { command: "sh check.sh", writes: [] }]);
  await expect(page.getByRole("heading", { name: "4 turns" })).toBeVisible();
  await checkPage(page, "session");

  const focused = getLink(getTurnItem(page, "still loads"), "Output");
  await withUpdatesPaused(page, () => focused.focus());
  await session.applyTurn("Count the walls", ["shell.run", { command: "exit 3", writes: [] }]);
  await expect(page.getByRole("heading", { name: "5 turns" })).toBeVisible();
  await expect(focused).toBeFocused();
  await expect(getTurnItem(page, "Count the walls").getByRole("heading")).toContainText("exit 3");
  await navigateByClick(getLink(getTurnItem(page, "Count the walls"), "Output"));
  await expect(page.getByText("failed with status 3")).toBeVisible();
  await page.goto(session.url);

  await navigateByKeyboard(getLink(getTurnItem(page, "still loads"), "Output"));
  await expect(page.locator("pre")).toHaveText(["ok 1 the gate opens\nok 2 <b>walls</b> hold", "1 slow check"]);
  await checkPage(page, "output");

  await page.goto(session.url);
  await navigateByKeyboard(getLink(getTurnItem(page, "Fence the yard"), "1 path changed"));
  await expect(page.locator(".entity")).toHaveText([/modified Gate.*Transform\.x1 → 4\.5/, /added Fence.*Collider/, /deleted Old crate/]);
  await checkPage(page, "turn");

  await page.goto(session.url);
  await navigateByKeyboard(getLink(page, "Review all changes"));
  await expect(page.locator(".diff del")).toHaveText(["-    this.x += input.x * this.speed;"]);
  await expect(page.locator(".diff ins")).toHaveText(["+    this.x += input.x * this.speed * seconds;"]);
  await expect(page.getByText("camera.js")).toHaveCount(0);
  await checkPage(page, "diff");

  await navigateByClick(getLink(page, "Sessions"));
  await expect(page.getByRole("main").getByRole("link")).toHaveCount(3);
  await checkPage(page, "sessions");
});

test("a rollback is previewed, keeps a person's edit, and can be reverted", async ({ page, hub, laptop }) => {
  laptop.write("src/player.js", PLAYER);
  const session = await hub.beginSession("claude-code", "Tune the player");
  await session.applyTurn("Add a config", buildWrite("config.json", "{}\n"));
  await session.applyTurn("Walk faster", buildEdit("src/player.js", "speed = 4", "speed = 9"), buildWrite("src/sprint.js", "// Sprint.\n"));
  const appendManualEdit = (text) => `${text}// Mine.\n`;
  const edited = appendManualEdit(laptop.read("src/player.js"));
  laptop.write("src/player.js", edited);

  await page.goto(session.url);
  await navigateByKeyboard(getLink(getTurnItem(page, "Walk faster"), "Roll back to before this"));
  await expect(page.getByText("This will change 2 paths")).toBeVisible();
  await checkPage(page, "preview");
  expect(laptop.read("src/player.js")).toBe(edited);

  await navigateByKeyboard(getButton(page, "Roll back"));
  await expect(getHeading(page)).toHaveText("Undone");
  expect(["src/player.js", "src/sprint.js", "config.json"].map((path) => laptop.read(path))).toEqual([appendManualEdit(PLAYER), null, "{}\n"]);
  await checkPage(page, "undone");

  await navigateByClick(getLink(page, "Take this back"));
  await navigateByClick(getButton(page, "Revert"));
  await expect(getHeading(page)).toHaveText("Undone");
  expect(laptop.read("src/player.js")).toBe(edited);
  await navigateByClick(getLink(page, "Tune the player"));
  await checkPage(page, "session-rolled-back");
});

test("one turn of an ended session is reverted, and later ones are kept", async ({ page, hub, laptop }) => {
  const session = await hub.beginSession("claude-code", "Write the docs");
  await session.applyTurn("Describe the yard", buildWrite("yard.md", "A yard.\n"));
  await session.applyTurn("Describe the barn", buildWrite("barn.md", "A barn.\n"));
  await page.goto(session.url);
  page.once("dialog", (dialog) => dialog.accept());
  await navigateByClick(getButton(page, "End session"));
  await expect(getHeading(page)).toContainText("ended");

  await navigateByClick(getLink(getTurnItem(page, "the yard"), "Revert this turn"));
  await navigateByClick(getButton(page, "Revert"));
  await expect(getHeading(page)).toHaveText("Undone");
  expect([laptop.read("yard.md"), laptop.read("barn.md")]).toEqual([null, "A barn.\n"]);
  await navigateByClick(getLink(page, "Write the docs"));
  await expect(getTurnItem(page, "the yard")).toContainText("undone");
  await checkPage(page, "session-ended");
});

test("a conflict shows in the preview, which offers to undo the other files", async ({ page, hub, laptop }) => {
  laptop.write("src/player.js", PLAYER);
  const session = await hub.beginSession("claude-code", "Tune the player");
  await session.applyTurn("Walk faster", buildEdit("src/player.js", "speed = 4", "speed = 9"), buildWrite("sprint.js", "// Sprint.\n"));
  const edited = PLAYER.replace("speed = 4", "speed = 7");
  laptop.write("src/player.js", edited);

  await page.goto(session.url);
  await navigateByClick(getLink(page, "Roll back all"));
  await expect(page.getByRole("alert")).toContainText("ARA1502");
  await expect(page.getByRole("cell")).toHaveText([/src\/player\.js/, /./, /speed = 7/, /speed = 4/]);
  await expect(getButton(page, "Roll back")).toHaveCount(0);
  expect(laptop.read("src/player.js")).toBe(edited);
  await expect(page.getByRole("main")).not.toContainText("`keep`");
  await checkPage(page, "preview-conflict");

  await navigateByClick(getLink(page, "Keep these files"));
  await expect(page.getByText("stay as they are")).toContainText("src/player.js");
  await navigateByClick(getButton(page, "Roll back"));
  expect([laptop.read("src/player.js"), laptop.read("sprint.js")]).toEqual([edited, null]);
});

test("long names wrap on every page that shows them", async ({ page, hub, laptop: _ }) => {
  const longName = "x".repeat(60);
  const session = await hub.beginSession(longName, longName);
  await session.applyTurn(
    longName,
    buildWrite(`${longName}/${longName}.txt`, longName.repeat(5)),
    ["scene.create", { path: "main.scene" }],
    ["entity.create", { name: longName, components: { [longName]: { value: longName } } }],
  );
  await session.call("session.request", { scopes: [`net:${longName}.example.com`], why: longName });
  const [sessionUrl, hubUrl] = [session.url, hub.url];
  const pages = { sessions: hubUrl, approvals: `${hubUrl}/approvals`, audit: `${hubUrl}/audit`, session: sessionUrl, diff: `${sessionUrl}/diff` };
  for (const [name, url] of Object.entries(pages)) {
    await page.goto(url);
    await expect(page.getByRole("main")).toContainText(longName);
    await checkPage(page, `long-${name}`);
  }
});
