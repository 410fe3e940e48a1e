const fs = require("node:fs");
const { join } = require("node:path");
const { ARA } = require("./support/ara");
const { navigateByClick, navigateByKeyboard, pressKey } = require("./support/navigation");
const { test, expect, checkPage, getLink, getButton, getHeading } = require("./support/test");

const getRow = (page, name) => page.getByRole("row", { name });

test("each empty page shows the next step", async ({ page, hub }) => {
  await hub.start();
  await hub.signIn(page);
  const expectedHints = { Sessions: "ara up", Runs: "ara model add", Approvals: "needs a scope", Devices: "Invite one", Machines: "first command" };
  for (const [section, hint] of Object.entries(expectedHints)) {
    await navigateByKeyboard(getLink(page, section));
    await expect(page.locator(".empty")).toContainText(hint);
    await checkPage(page, `empty-${section.toLowerCase()}`);
  }
});

test("the copied invitation enrolls a device", async ({ page, context, hub }) => {
  await hub.start();
  await hub.signIn(page);
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  await navigateByClick(getLink(page, "Devices"));
  await navigateByKeyboard(getButton(page, "Make an invitation"));
  await pressKey(getButton(page, "Copy"), "Enter");
  await expect(getButton(page, "Copied")).toBeVisible();
  await checkPage(page, "invitation");
  const [program, ...args] = (await page.evaluate(() => navigator.clipboard.readText())).split(" ");
  expect(program).toBe("ara");
  await navigateByClick(getLink(page, "← Devices"));
  await hub.createHome().runJson(...args, "--name", "studio");
  await expect(getRow(page, "studio")).toContainText("offline");
});

test("devices are approved and revoked, and a worker is trusted", async ({ page, hub, laptop: _ }) => {
  await hub.enroll("studio", { approval: true });
  const builder = await hub.enroll("builder");
  const worker = join(builder.root, "worker");
  fs.copyFileSync(ARA, worker);
  fs.appendFileSync(worker, "x");
  builder.spawn("agent", "run", "--worker", worker);
  await navigateByClick(getLink(page, "Devices"));
  await expect(getButton(page, "Trust")).toBeVisible();
  await checkPage(page, "devices");

  await navigateByKeyboard(getButton(getRow(page, "studio"), "Approve"));
  await expect(getRow(page, "studio")).toContainText("offline");
  const dismissed = page.waitForEvent("dialog").then((dialog) => dialog.dismiss());
  await Promise.all([dismissed, pressKey(getButton(getRow(page, "laptop"), "Revoke"), "Enter")]);
  page.on("dialog", (dialog) => dialog.accept());
  await navigateByKeyboard(getButton(page, "Trust"));
  await expect(getRow(page, /builder.*online/)).toBeVisible();
  expect(await hub.getDeviceState("laptop")).toBe("online");

  await navigateByKeyboard(getButton(getRow(page, "laptop"), "Revoke"));
  await expect(getHeading(page)).toHaveText("laptop is revoked");
  await checkPage(page, "revoked");
  await expect(hub.beginSession("claude-code", "Too late")).rejects.toThrow(/revoked|no project/);
  expect(await hub.getDeviceState("laptop")).toBe("revoked");
});

test("adding and disabling a user is recorded in the audit log", async ({ page, hub, laptop: _ }) => {
  const session = await hub.beginSession("claude-code", "Write the docs");
  await session.applyTurn("Describe the yard", ["file.write", { path: "docs/yard.md", content: "A yard.\n" }]);
  await navigateByClick(getLink(page, "Users"));
  await page.getByLabel("Name or email address").fill("artist@example.com");
  await navigateByKeyboard(getButton(page, "Add"));
  await expect(getRow(page, "artist@example.com")).toContainText("active");
  await checkPage(page, "users");
  page.once("dialog", (dialog) => dialog.accept());
  await navigateByKeyboard(getButton(page, "Disable"));
  await expect(getHeading(page)).toHaveText("artist@example.com disabled");

  await navigateByClick(getLink(page, "Audit"));
  await expect(getRow(page, "Describe the yard")).toBeVisible();
  await checkPage(page, "audit");
  await page.getByLabel("Action starts with").fill("user.dis");
  await navigateByKeyboard(page.getByLabel("Action starts with"));
  await expect(page.locator("tbody tr")).toHaveText([/user\.disable.*artist@example\.com/]);
});

test("an unknown session shows a 404 page", async ({ page, hub }) => {
  await hub.start();
  await hub.signIn(page);
  expect((await page.goto(`${hub.url}/sessions/ses_aaaaaaaaaaaa`)).status()).toBe(404);
  await expect(page.getByRole("alert")).toContainText("is not one of yours");
  await checkPage(page, "missing");
});

test("a live page shows a warning while the Hub is unreachable", async ({ page, hub }) => {
  await hub.start();
  await hub.signIn(page);
  // Simulates the response of a proxy while the Hub restarts, without the error that Chromium would log.
  await page.evaluate(() => ([window.originalFetch, window.fetch] = [fetch, async () => new Response("", { status: 502 })]));
  await expect(page.getByRole("status")).toContainText("may be out of date");
  await checkPage(page, "hub-unreachable");
  await page.evaluate(() => void (window.fetch = window.originalFetch));
  await expect(page.getByRole("status")).toBeHidden();
});
