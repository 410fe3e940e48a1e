// Each form acts once, does only what its page showed, and keeps its input after an error.

const { waitForNavigation, navigateByClick } = require("./support/navigation");
const { addModel } = require("./support/servers");
const { test, expect, checkPage, getLink, getButton, getHeading } = require("./support/test");

const buildWrite = (path, content) => ["file.write", { path, content }];
const getRow = (page, name) => page.getByRole("row", { name });
const countAuditEntries = async (hub, action) => (await hub.call("audit.list", { action })).length;

/** Clicks twice at the position of `button`, `intervalMs` apart, with `latencyMs` added to each request. */
async function doubleClick(button, { intervalMs = 100, latencyMs = 300 } = {}) {
  const page = button.page();
  await button.hover();
  const { x, y, width, height } = await button.boundingBox();
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Network.enable");
  await devtools.send("Network.emulateNetworkConditions", { offline: false, latency: latencyMs, downloadThroughput: -1, uploadThroughput: -1 });
  await waitForNavigation(page, async () => {
    const click = () => page.mouse.click(x + width / 2, y + height / 2);
    await Promise.all([click(), page.waitForTimeout(intervalMs).then(click)]);
  });
  await devtools.detach();
}

test("a double click, a reload and Back repeat no form", async ({ page, hub, laptop }) => {
  await addModel(hub, [["Done."], ["Done again."]]);
  await page.goto(`${hub.url}/runs`);
  await page.getByLabel("What should the agent do?").fill("Say done");
  await doubleClick(getButton(page, "Start"));
  expect(await hub.call("run.list")).toHaveLength(1);

  await page.goto(`${hub.url}/devices`);
  await doubleClick(getButton(page, "Make an invitation"));
  const command = await page.locator("#command").textContent();
  await page.reload();
  await expect(page.locator("#command")).toHaveText(command);
  await waitForNavigation(page, () => page.goBack());
  expect(await hub.call("invitation.list")).toHaveLength(1);
  await navigateByClick(getButton(page, "Make an invitation"));
  expect(await hub.call("invitation.list")).toHaveLength(2);

  const session = await hub.beginSession("claude-code", "Write the docs");
  await session.applyTurn("Describe the yard", buildWrite("yard.md", "A yard.\n"));
  await page.goto(`${session.url}/undo`);
  await doubleClick(getButton(page, "Roll back"));
  await expect(page.getByText("1 path changed")).toBeVisible();
  await page.reload();
  await expect(page.getByText("1 path changed")).toBeVisible();
  expect(laptop.read("yard.md")).toBeNull();

  await page.goto(`${hub.url}/devices`);
  page.on("dialog", (dialog) => dialog.accept());
  await navigateByClick(getButton(page, "Revoke"));
  await expect(page.locator("#notice")).toContainText("Its commands stop now");
  await page.reload();
  expect(await countAuditEntries(hub, "device.revoke")).toBe(1);
});

test("a double click grants one request, which covers waiting sessions and can be withdrawn", async ({ page, hub, laptop: _ }) => {
  for (const scope of ["net:a.example.com", "net:b.example.com", "net:a.example.com"]) {
    await (await hub.beginSession("claude-code", "Update")).call("session.request", { scopes: [scope], why: "Fetch a library" });
  }
  await page.goto(`${hub.url}/approvals`);
  await doubleClick(getButton(page, "Always").first(), { intervalMs: 300, latencyMs: 0 });
  await expect(page.locator("#notice")).toHaveText("Granted net:a.example.com always, in orchard.");
  expect(await hub.call("approval.list")).toMatchObject([{ scopes: ["net:b.example.com"] }]);
  await checkPage(page, "approvals-granted");

  await navigateByClick(getButton(getRow(page, "net:a.example.com"), "Withdraw"));
  const later = await hub.beginSession("claude-code", "Later");
  expect((await later.call("session.status")).granted).not.toContain("net:a.example.com");
});

test("a button that has just appeared ignores the pointer", async ({ page, hub, laptop: _ }) => {
  const session = await hub.beginSession("claude-code", "Update");
  await page.goto(`${hub.url}/approvals`);
  await page.evaluate(() => {
    new MutationObserver(() => {
      const button = document.querySelector(".approval button");
      if (button) window.initialPointerEvents ??= getComputedStyle(button).pointerEvents;
    }).observe(document.body, { childList: true, subtree: true });
  });
  await session.call("session.request", { scopes: ["net"], why: "Fetch a library" });
  await expect.poll(() => page.evaluate(() => window.initialPointerEvents)).toBe("none");
});

test("a rollback names a running command, and lists its changes once it is stopped", async ({ page, hub, laptop }) => {
  const session = await hub.beginSession("claude-code", "Bake");
  const turn = session.applyTurn("Bake the lighting", ["shell.run", { command: "echo baked > yard.lightmap; sleep 600" }]);
  await expect.poll(() => laptop.read("yard.lightmap")).toBe("baked\n");
  await page.goto(`${session.url}/undo`);
  await expect(page.getByText("is still running")).toContainText("sleep 600");
  await expect(getButton(page, "Roll back")).toHaveCount(0);
  await checkPage(page, "preview-running");
  await navigateByClick(getButton(page, "Stop it"));
  await turn;
  await expect(page.locator(".file")).toContainText("yard.lightmap");
});

test("an error keeps the form's input", async ({ page, hub }) => {
  await hub.start();
  await hub.signIn(page);
  await page.goto(`${hub.url}/users`);
  await page.getByLabel("Name or email address").fill("OWNER");
  await navigateByClick(getButton(page, "Add"));
  await expect(page.getByRole("alert")).toContainText("ARA1904");
  await expect(page.getByLabel("Name or email address")).toHaveValue("OWNER");
  await checkPage(page, "form-error");

  await page.goto(`${hub.url}/devices`);
  await page.getByLabel("Owner").fill("nobody");
  await page.getByLabel("waits for an admin").check();
  await navigateByClick(getButton(page, "Make an invitation"));
  await expect(page.getByRole("alert")).not.toContainText("ara ");
  await page.getByLabel("Owner").fill("owner");
  await navigateByClick(getButton(page, "Make an invitation"));
  await page.goto(`${hub.url}/devices`);
  await navigateByClick(getButton(getRow(page, "needs approval"), "Withdraw"));
  expect(await hub.call("invitation.list")).toEqual([]);

  for (const path of ["devicez", "signout"]) {
    expect((await page.goto(`${hub.url}/${path}`)).status()).toBe(404);
    await expect(getHeading(page)).toHaveText("Not found");
  }
});

test("a disabled admin's tokens for others are shown and can be revoked", async ({ page, hub }) => {
  await hub.start();
  await hub.signIn(page);
  await hub.call("user.add", { name: "dana" });
  page.on("dialog", (dialog) => dialog.accept());
  await page.goto(`${hub.url}/users`);
  await navigateByClick(getButton(page, "Make admin"));
  const dana = hub.createHome();
  await dana.runJson("login", hub.url, "--token", (await hub.call("token.create", { user: "dana" })).token);
  const { id } = await dana.runJson("token", "create", "--user", "owner");
  await navigateByClick(getButton(page, "Disable"));
  await expect(page.getByText("which still work")).toBeVisible();
  await checkPage(page, "user-disabled");
  await navigateByClick(getButton(getRow(page, id), "Revoke"));
  await expect(getHeading(page)).toContainText("dana");
  expect((await hub.call("token.list")).find((token) => token.id === id).state).toBe("revoked");

  await page.goto(`${hub.url}/users`);
  await navigateByClick(getButton(page, "Enable"));
  await expect(getRow(page, "dana")).toContainText("active");
});

test("a disabled user's page names the secrets that their device pulled", async ({ page, hub, laptop: _ }) => {
  await hub.call("secret.set", { project: "orchard", name: "API_KEY", value: "a-long-secret-value" });
  await (await hub.beginSession("claude-code", "Deploy")).applyTurn("Deploy", ["shell.run", { command: "true", writes: [] }]);
  await hub.call("user.add", { name: "dana", role: "admin" });
  const dana = hub.createHome();
  await dana.runJson("login", hub.url, "--token", (await hub.call("token.create", { user: "dana" })).token);
  await page.goto((await dana.runJson("open")).url);
  await page.goto(`${hub.url}/users`);
  page.on("dialog", (dialog) => dialog.accept());
  await navigateByClick(getButton(page, "Disable"));
  await expect(page.getByRole("main")).toContainText(/Replace them.*orchard\/API_KEY/);
});

test("revoking an offline device says when its commands stop", async ({ page, hub }) => {
  await hub.start();
  await hub.enroll("studio");
  await hub.signIn(page);
  await page.goto(`${hub.url}/devices`);
  const confirmation = page.waitForEvent("dialog").then(async (dialog) => (await dialog.accept(), dialog.message()));
  await navigateByClick(getButton(page, "Revoke"));
  expect(await confirmation).toContain("until it next reaches the Hub");
  await expect(page.locator("#notice")).toContainText("until it next reaches the Hub");
});

test("the audit log is searched and paged", async ({ page, hub }) => {
  await hub.start();
  await hub.signIn(page);
  for (let index = 0; index < 102; index++) await hub.call("user.add", { name: `artist-${index}` });
  await page.goto(`${hub.url}/audit`);
  await page.getByLabel("Text").fill("ARTIST-");
  await page.getByLabel("User", { exact: true }).fill("Owner ");
  await page.getByLabel("To (UTC)").fill(new Date().toISOString().slice(0, 10));
  await navigateByClick(getButton(page, "Filter"));
  await expect(page.locator("tbody tr")).toHaveCount(100);
  await navigateByClick(getLink(page, "Older entries"));
  await expect(page.locator("tbody tr")).toHaveText([/artist-1 /, /artist-0 /]);
  await expect(getLink(page, "Older entries")).toHaveCount(0);
});
