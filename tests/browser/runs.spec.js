const { navigateByClick, navigateByKeyboard } = require("./support/navigation");
const { addModel } = require("./support/servers");
const { test, expect, checkPage, getLink, getButton, getHeading } = require("./support/test");

async function startRun(page, prompt) {
  await navigateByClick(getLink(page, "Runs"));
  await page.getByLabel("What should the agent do?").fill(prompt);
  await navigateByKeyboard(getButton(page, "Start"));
}

test("a run streams, is granted a scope, accepts a follow-up, and is rolled back", async ({ page, hub, laptop }) => {
  const streamGate = Promise.withResolvers();
  await addModel(hub, [
    ["I will look at ", streamGate.promise, "the credits first.", ["file_read", { path: "CREDITS.md" }]],
    ["There are none yet.", ["file_write", { path: "CREDITS.md", content: "# Credits\n", why: "Start the credits" }]],
    [["session_request", { scopes: ["net:fonts.example.com"], why: "Look up the licence of the title font" }]],
    ["The credits are in CREDITS.md."],
    ["You are welcome."],
  ]);
  await startRun(page, "Write the credits, with each font's licence");
  const [log, status] = [page.getByRole("log"), page.locator("#status")];
  await expect(log).toHaveText("I will look at");
  await expect(status).toContainText("running");
  streamGate.resolve();

  await expect(status).toContainText("Look up the licence of the title font");
  await expect(log).toContainText("I will look at the credits first.");
  expect(laptop.read("CREDITS.md")).toBe("# Credits\n");
  await expect(getLink(page, "Approvals")).toContainText("1");
  await checkPage(page, "run-awaiting-approval");
  await navigateByKeyboard(getButton(page, "Allow once"));
  await expect(log).toContainText("The credits are in CREDITS.md.");
  await expect(status).toContainText(/done.*16800 tokens.*\$0\.06/);
  await checkPage(page, "run-done");

  await page.getByLabel("Follow up").fill("Thank you");
  await navigateByKeyboard(getButton(page, "Send"));
  await expect(log).toHaveText("You are welcome.");
  await expect(page.getByText("The credits are in CREDITS.md.")).toBeVisible();
  await expect(status).toContainText("In all: 21000 tokens");
  await expect(status).toContainText("done");
  await navigateByClick(getLink(page, "Review its turns"));
  await expect(page.getByText("net:fonts.example.com")).toBeVisible();
  await checkPage(page, "session-of-run");

  await navigateByClick(getLink(page.getByRole("navigation"), "Runs"));
  await expect(page.getByRole("row")).toHaveCount(3);
  await checkPage(page, "runs");
  await navigateByClick(getLink(page, "Write the credits"));
  await navigateByClick(getLink(page, "Roll this run back, with its 1 follow-up"));
  await expect(page.getByText("also undoes the run's 1 follow-up")).toContainText("Thank you");
  await navigateByClick(getButton(page, "Roll back"));
  await expect(getHeading(page)).toHaveText("Undone");
  expect(laptop.read("CREDITS.md")).toBeNull();

  await navigateByClick(getLink(page, "Machines"));
  await expect(page.getByRole("row", { name: /laptop/ }).first()).toContainText("warm");
  await checkPage(page, "machines");
});

test("a run in the cloud is reviewed, then merged into the device", async ({ page, hub, laptop }) => {
  await hub.addPoolHost("rack");
  await addModel(hub, [[["file_write", { path: "CREDITS.md", content: "# Credits\n", why: "Start the credits" }]], ["Done."]]);
  await navigateByClick(getLink(page, "Runs"));
  await page.getByLabel("What should the agent do?").fill("Write the credits");
  await page.getByLabel("Where").selectOption("In a cloud sandbox");
  await checkPage(page, "runs-cloud");
  await navigateByKeyboard(getButton(page, "Start"));
  await expect(page.locator("#status")).toContainText("done", { timeout: 90_000 });
  await navigateByClick(getLink(page, "Review its turns"));
  await expect(page.getByRole("main")).toContainText("in the cloud");
  await checkPage(page, "session-in-cloud");
  expect(laptop.read("CREDITS.md")).toBeNull();

  await navigateByClick(getButton(page, "Merge into laptop"));
  await expect(getButton(page, "Move to the cloud")).toBeVisible();
  expect(laptop.read("CREDITS.md")).toBe("# Credits\n");
});

test("a run shows Markdown, edits and commands, and no active content", async ({ page, hub, laptop }) => {
  laptop.write("player.js", "const speed = 4;\n");
  const answer = "## Done\n\n- **Speed** is `9`\n- <b>raw</b> ![chart](https://example.com/a.png)\n\n| File | Lines |\n|:-|-:|\n| player.js | 1 |\n";
  await addModel(hub, [
    [["file_edit", { path: "player.js", old: "speed = 4", new: "speed = 9", why: "Walk faster" }]],
    [["shell_run", { command: "echo checking; exit 3", why: "Check it" }]],
    [answer],
  ]);
  await startRun(page, "Walk faster");
  await expect(page.locator("#status")).toContainText("done");
  const log = page.getByRole("log");
  await expect(log.locator("mark")).toHaveText(["4", "9"]);
  await expect(log.getByRole("listitem")).toHaveText(["Speed is 9", "<b>raw</b> chart"]);
  await expect(log.locator("img, b")).toHaveCount(0);
  await expect(log.getByRole("cell")).toHaveText(["player.js", "1"]);
  await expect(log.locator(".result").last()).toContainText("checking");
  await checkPage(page, "run-markdown");

  await hub.call("session.end", { session: (await hub.call("run.list"))[0].session });
  await page.reload();
  await expect(page.getByLabel("Follow up")).toHaveCount(0);
});

test("a cancelled run's request is withdrawn", async ({ page, hub, laptop: _ }) => {
  await addModel(hub, [[["session_request", { scopes: ["net"], why: "Look up a licence" }]]]);
  await startRun(page, "Write the credits");
  await navigateByClick(getLink(page, "Approvals"));
  await navigateByClick(getLink(page, "Write the credits"));
  await navigateByClick(getButton(page, "Cancel"));
  await expect(page.locator("#status")).toContainText("cancelled");
  expect(await hub.call("approval.list")).toEqual([]);
});

test("a run is cancelled while the model is streaming", async ({ page, hub, laptop: _ }) => {
  await addModel(hub, [["Let me think", new Promise(() => {})]]);
  await startRun(page, "Think it over");
  await expect(page.getByRole("log")).toHaveText("Let me think");
  await navigateByKeyboard(getButton(page, "Cancel"));
  await expect(page.locator("#status")).toContainText("cancelled");
  expect(await hub.call("run.list")).toMatchObject([{ state: "cancelled" }]);
});

test("scope requests appear without a reload, and each decision takes effect", async ({ page, hub, laptop: _ }) => {
  const session = await hub.beginSession("claude-code", "Update the dependencies");
  const listNetworkScopes = async ({ call }) => (await call("session.status")).granted.filter((scope) => scope.startsWith("net"));
  await navigateByClick(getLink(page, "Approvals"));
  const decisions = { "net:a.example.com": "Allow once", "net:b.example.com": "Always", "net:c.example.com": "Deny" };
  for (const [scope, decision] of Object.entries(decisions)) {
    await session.call("session.request", { scopes: [scope], why: "Fetch the physics library" });
    await expect(page.getByRole("heading", { name: scope })).toBeVisible();
    await expect(getLink(page, "Approvals")).toContainText("1");
    if (decision === "Deny") await checkPage(page, "approvals");
    await navigateByKeyboard(getButton(page, decision));
    await expect(page.getByText("Nobody is asking")).toBeVisible();
  }
  expect(await listNetworkScopes(session)).toEqual(["net:a.example.com", "net:b.example.com"]);
  expect(await listNetworkScopes(await hub.beginSession("claude-code", "Later"))).toEqual(["net:b.example.com"]);
});
