const { waitForNavigation, navigateByClick, navigateByKeyboard } = require("./support/navigation");
const { startWithOidc } = require("./support/servers");
const { test, expect, checkPage, getLink, getButton, getHeading } = require("./support/test");

test("a sign-in link works only once", async ({ page, hub }) => {
  await hub.start();
  const { url } = await hub.admin.runJson("open");
  await page.goto(url);
  await expect(page).toHaveURL(`${hub.url}/`);
  await page.reload();
  await expect(getHeading(page)).toHaveText("Sessions");
  expect(await page.evaluate(() => document.cookie)).toBe("");

  await navigateByKeyboard(getButton(page, "Sign out"));
  await expect(getHeading(page)).toHaveText("Sign in");
  await page.goto(url);
  await expect(page.getByRole("alert")).toContainText("this link has been used");
  await checkPage(page, "link-used");
});

test.describe("OIDC", () => {
  const ARTIST = "artist@example.com";

  test.beforeEach(async ({ hub }) => {
    await startWithOidc(hub, {
      artist: { email: ARTIST, email_verified: true },
      stranger: { email: "stranger@example.com", email_verified: true },
      unverified: { email: ARTIST, email_verified: false },
      namesake: { email: ARTIST, email_verified: true },
    });
    await hub.call("user.add", { name: ARTIST });
  });

  async function signIn(page, url, account) {
    // A live page would reload itself once it had no cookie.
    await page.goto("about:blank");
    await page.context().clearCookies();
    await page.goto(url);
    await navigateByClick(getLink(page, "Sign in with your organization"));
    await submitAccount(page, account);
  }

  async function submitAccount(page, account) {
    await page.getByLabel("Account").fill(account);
    await navigateByKeyboard(page.getByLabel("Account"));
  }

  async function expectRejection(page, hub, reason) {
    await expect(page.getByRole("alert")).toContainText(reason);
    expect((await page.request.get(hub.url)).status()).toBe(401);
  }

  test("a user signs in, and is redirected to the requested page", async ({ page, hub }) => {
    await page.goto(hub.url);
    await checkPage(page, "sign-in");
    await signIn(page, `${hub.url}/devices`, "artist");
    await expect(getHeading(page)).toHaveText("Devices");
    await expect(page.getByRole("banner")).toContainText(ARTIST);
    await expect(getLink(page, "Audit")).toHaveCount(0);
    await checkPage(page, "member");
  });

  test("`ara login` without a token is signed in from the browser", async ({ page, hub }) => {
    const home = hub.createHome();
    const login = home.spawn("login", hub.url);
    const promptPattern = /shows (.+):\n(http\S+)\n/;
    await expect.poll(() => login.stderrText).toMatch(promptPattern);
    const [, code, url] = login.stderrText.match(promptPattern);
    await signIn(page, url, "artist");
    await expect(page.locator(".code")).toHaveText(code);
    await checkPage(page, "terminal");
    expect(login.exitCode).toBeNull();

    await navigateByKeyboard(getButton(page, `Sign it in as ${ARTIST}`));
    await expect(getHeading(page)).toHaveText("The terminal is signed in");
    expect(await login.exited, login.stderrText).toBe(0);
    expect((await home.runJson("token", "create")).user).toBe(ARTIST);
    await checkPage(page, "terminal-done");
  });

  test("an address that no admin added is rejected", async ({ page, hub }) => {
    await signIn(page, hub.url, "stranger");
    await expectRejection(page, hub, "ara user add stranger@example.com");
    await checkPage(page, "sign-in-rejected");
  });

  const CLAIM_SHAPES = [
    { name: "Okta", isAccepted: true, claims: { idToken: { email: ARTIST }, email: ARTIST, email_verified: true } },
    { name: "Entra ID", isAccepted: true, claims: { idToken: { email: ARTIST, xms_edov: true }, email: ARTIST } },
    { name: "Entra ID, unverified domain", isAccepted: false, claims: { idToken: { email: ARTIST, xms_edov: false }, email: ARTIST } },
    { name: "a flag as a string", isAccepted: true, claims: { idToken: { email: ARTIST, email_verified: "true" } } },
    { name: "a flag without its address", isAccepted: false, claims: { idToken: { email: ARTIST }, email_verified: true } },
    { name: "a bare address", isAccepted: false, claims: { idToken: { email: ARTIST }, email: ARTIST } },
    { name: "a bare address, trusted", isAccepted: true, isTrusted: true, claims: { idToken: { email: ARTIST } } },
    { name: "an unverified address, trusted", isAccepted: false, isTrusted: true, claims: { idToken: { email: ARTIST }, email_verified: false } },
  ];
  test("each provider's claims are accepted only for a verified address", async ({ page, hub }) => {
    for (const isTrusted of [undefined, true]) {
      const shapes = CLAIM_SHAPES.filter((shape) => shape.isTrusted === isTrusted);
      await page.goto("about:blank");
      await startWithOidc(hub, Object.fromEntries(shapes.map(({ name, claims }) => [name, claims])), isTrusted ? ["--oidc-trust-email"] : []);
      for (const { name, isAccepted } of shapes) {
        await hub.call("user.enable", { user: ARTIST });
        await signIn(page, hub.url, name);
        if (isAccepted) await expect(getHeading(page), name).toHaveText("Sessions");
        else await expectRejection(page, hub, "has not verified your email address");
      }
    }
  });

  test("the provider's description of an error is shown", async ({ page, hub }) => {
    await signIn(page, hub.url, "unassigned");
    await expectRejection(page, hub, "access_denied User is not assigned to the client");
  });

  test("a sign-in after a form returns to the form's page", async ({ page, hub }) => {
    await signIn(page, `${hub.url}/account`, "artist");
    await page.context().clearCookies();
    await navigateByClick(getButton(page, "Make a token"));
    await navigateByClick(getLink(page, "Sign in with your organization"));
    await submitAccount(page, "artist");
    await expect(page).toHaveURL(`${hub.url}/account`);
  });

  test("a terminal that is not waiting cannot be signed in", async ({ page, hub }) => {
    const url = `${hub.url}/terminal/${"0".repeat(64)}`;
    await signIn(page, url, "artist");
    await expect(page.getByRole("alert")).toContainText("no terminal is waiting");
    expect((await page.request.post(url, { headers: { origin: hub.url } })).status()).toBe(404);
    expect((await hub.call("token.list")).map(({ name }) => name)).not.toContain("terminal");
  });

  test("an unverified address is rejected", async ({ page, hub }) => {
    await signIn(page, hub.url, "unverified");
    await expectRejection(page, hub, "has not verified your email address");
  });

  test("another account with a user's address is rejected until an admin allows it", async ({ page, hub }) => {
    await signIn(page, hub.url, "artist");
    await expect(getHeading(page)).toHaveText("Sessions");
    await signIn(page, hub.url, "namesake");
    await expectRejection(page, hub, `${ARTIST} cannot sign in`);
    await hub.call("user.enable", { user: ARTIST });
    await signIn(page, hub.url, "namesake");
    await expect(getHeading(page)).toHaveText("Sessions");
  });

  test("at a new issuer, an address claims its user once more, and an old subject is ignored", async ({ page, hub }) => {
    await signIn(page, hub.url, "artist");
    await expect(getHeading(page)).toHaveText("Sessions");
    await page.goto("about:blank");
    await startWithOidc(hub, {
      artist: { email: "stranger@example.com", email_verified: true },
      moved: { email: ARTIST, email_verified: true },
      namesake: { email: ARTIST, email_verified: true },
    });
    await signIn(page, hub.url, "artist");
    await expectRejection(page, hub, "stranger@example.com cannot sign in");
    await signIn(page, hub.url, "moved");
    await expect(page.getByRole("banner")).toContainText(ARTIST);
    await signIn(page, hub.url, "namesake");
    await expectRejection(page, hub, `${ARTIST} cannot sign in`);
  });

  test("a disabled user is signed out, and cannot sign in again", async ({ page, hub }) => {
    await signIn(page, hub.url, "artist");
    await expect(getHeading(page)).toHaveText("Sessions");
    await waitForNavigation(page, () => hub.call("user.disable", { user: ARTIST }));
    await expect(getHeading(page)).toHaveText("Sign in");
    await signIn(page, hub.url, "artist");
    await expectRejection(page, hub, `${ARTIST} cannot sign in`);
  });

  test("a callback with the wrong state is rejected", async ({ page, hub }) => {
    await page.goto(hub.url);
    const authorizationRequest = page.waitForRequest(/\/auth\?/);
    await navigateByClick(getLink(page, "Sign in with your organization"));
    const altered = new URL((await authorizationRequest).url());
    altered.searchParams.set("state", "another");
    await page.goto(altered.href);
    await submitAccount(page, "artist");
    await expectRejection(page, hub, "was not started in this browser");
  });
});
