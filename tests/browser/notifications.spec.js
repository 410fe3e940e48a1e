const { createHmac } = require("node:crypto");
const fs = require("node:fs");
const { join } = require("node:path");
const { ARA } = require("./support/ara");
const { navigateByClick } = require("./support/navigation");
const { addModel, startReceiver } = require("./support/servers");
const { test, expect, checkPage, getLink, getButton, getHeading } = require("./support/test");

const listEvents = (receiver) => receiver.requests.map(({ body }) => JSON.parse(body).event);

async function addMember(hub, name) {
  await hub.call("user.add", { name });
  const home = hub.createHome();
  await home.runJson("login", hub.url, "--token", (await hub.call("token.create", { user: name })).token);
  return home;
}

test("on a phone, a notification leads to an approval, a diff and a rollback past a conflict", async ({ page, hub, laptop }) => {
  await page.setViewportSize({ width: 375, height: 800 });
  const receiver = await startReceiver();
  await navigateByClick(getLink(page, "owner"));
  await page.getByLabel("Webhook URL").fill(`${receiver.url}/private-path`);
  await navigateByClick(getButton(page, "Add"));
  const key = Buffer.from((await page.locator("#notice code").textContent()).replace("whsec_", ""), "base64");
  await expect(page.getByRole("main")).not.toContainText("private-path");

  const buildWrite = (path) => [["file_write", { path, content: "private content\n", why: "Write it" }]];
  await addModel(hub, [buildWrite("a.txt"), buildWrite("b.txt"), [["session_request", { scopes: ["net"], why: "private reason" }]], ["private answer"]]);
  await hub.call("run.start", { prompt: "private prompt", project: "orchard" });
  await expect.poll(() => listEvents(receiver)).toEqual(["session.request"]);
  const [{ headers, body }] = receiver.requests;
  const signature = createHmac("sha256", key).update(`${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`).digest("base64");
  expect(headers["webhook-signature"]).toBe(`v1,${signature}`);
  expect(JSON.parse(body).scopes).toEqual(["net"]);
  await page.goto(JSON.parse(body).link);
  expect((await getButton(page, "Allow once").boundingBox()).height).toBeGreaterThanOrEqual(44);
  await navigateByClick(getButton(page, "Allow once"));

  await expect.poll(() => listEvents(receiver)).toEqual(["session.request", "run.end"]);
  expect(JSON.stringify(receiver.requests)).not.toContain("private");
  const { outcome, link } = JSON.parse(receiver.requests[1].body);
  expect(outcome).toBe("done");
  laptop.write("a.txt", "mine\n");
  await page.goto(link);
  await navigateByClick(getLink(page, "Roll this run back"));
  await navigateByClick(getLink(page, "Keep these files"));
  await expect(page.locator(".diff")).toContainText("private content");
  await navigateByClick(getButton(page, "Roll back"));
  await expect(getHeading(page)).toHaveText("Undone");
  expect([laptop.read("a.txt"), laptop.read("b.txt")]).toEqual(["mine\n", null]);
  await page.goto(`${hub.url}/account`);
  await checkPage(page, "account");
});

test("a failed delivery is retried with the same id after a restart", async ({ hub }) => {
  await hub.start();
  const receiver = await startReceiver();
  receiver.status = 503;
  await hub.admin.runJson("notify", "add", receiver.url);
  await hub.enroll("approved");
  await hub.enroll("studio", { approval: true });
  await expect.poll(async () => (await hub.call("notify.list"))[0].lastError).toContain("503");
  await hub.start();
  receiver.status = 200;
  await expect.poll(async () => (await hub.call("notify.list"))[0].lastError).toBeNull();
  expect(receiver.requests.length).toBeGreaterThan(1);
  expect(new Set(receiver.requests.map(({ headers }) => headers["webhook-id"])).size).toBe(1);
  expect(JSON.parse(receiver.requests.at(-1).body)).toMatchObject({ event: "device.wait", link: `${hub.url}/devices` });
});

test("Slack and ntfy get their formats, and an admin gets no other user's request", async ({ hub, laptop: _ }) => {
  const [slack, ntfy, other] = [await startReceiver(), await startReceiver(), await startReceiver()];
  await hub.admin.runJson("notify", "add", slack.url, "--format", "slack");
  await hub.admin.runJson("notify", "add", ntfy.url, "--format", "ntfy");
  const dana = await addMember(hub, "dana");
  await hub.call("user.role", { user: "dana", role: "admin" });
  await dana.runJson("notify", "add", other.url);
  await (await hub.beginSession("<!channel>", "Update")).call("session.request", { scopes: ["net"], why: "Fetch" });
  await expect.poll(() => slack.requests.length + ntfy.requests.length).toBe(2);
  expect(JSON.parse(slack.requests[0].body).text).toBe(`agent:&lt;!channel&gt; asks for net in orchard. <${hub.url}/approvals|Open in Ara>`);
  expect(ntfy.requests[0]).toMatchObject({ body: "agent:<!channel> asks for net in orchard.", headers: { click: `${hub.url}/approvals` } });

  const builder = await hub.enroll("builder");
  const worker = join(builder.root, "worker");
  fs.copyFileSync(ARA, worker);
  fs.appendFileSync(worker, "x");
  builder.spawn("agent", "run", "--worker", worker);
  await expect.poll(() => listEvents(other), { timeout: 90_000 }).toEqual(["worker.wait"]);
});

test("only an admin's webhook reaches a private address, and no agent adds one", async ({ hub }) => {
  await hub.start();
  const receiver = await startReceiver();
  const dana = await addMember(hub, "dana");
  const expectFailure = (command, code) => expect(command).rejects.toMatchObject({ stdout: expect.stringContaining(code) });
  const { port } = new URL(receiver.url);
  for (const url of [receiver.url, `https://localhost:${port}`, `https://[::ffff:127.0.0.1]:${port}`]) {
    await expectFailure(dana.runJson("notify", "add", url), "ARA1802");
  }
  await hub.call("user.role", { user: "dana", role: "admin" });
  await dana.runJson("notify", "add", receiver.url);
  await dana.runJson("notify", "test");
  receiver.status = 307;
  await expectFailure(dana.runJson("notify", "test"), "HTTP 307");
  await hub.call("user.role", { user: "dana", role: "member" });
  await expectFailure(dana.runJson("notify", "test"), "ARA1802");
  expect(listEvents(receiver)).toEqual(["test", "test"]);
  await dana.runJson("notify", "remove", receiver.url);
  expect(await dana.runJson("notify", "list")).toEqual([]);

  hub.token = (await hub.call("token.create", { agent: "coder" })).token;
  await expect(hub.call("notify.add", { url: receiver.url })).rejects.toThrow("ARA1802");
});
