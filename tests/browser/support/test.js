// The fixtures that every test has, and the checks that every page must pass.

const { join } = require("node:path");
const { test: base, expect } = require("@playwright/test");
const axe = require("axe-core");
const { Hub } = require("./ara");
const { trackNavigation, withUpdatesPaused } = require("./navigation");

const WIDTHS = { desktop: 1200, phone: 375 };

const test = base.extend({
  /** A Hub that has not been started. */
  hub: async ({}, use) => {
    const hub = new Hub();
    await use(hub);
    await hub.stop();
  },

  /** Fails its test on a console error, a request beyond loopback, or a navigation that it did not wait for. */
  page: async ({ page, hub: _ }, use) => {
    // It depends on `hub`, so that the page is torn down first.
    const [errors, rejectedUrls] = [[], new Set()];
    page.on("pageerror", (error) => errors.push({ text: error.message }));
    page.on("console", (message) => message.type() === "error" && errors.push({ text: message.text(), url: message.location().url }));
    page.on("request", (request) => new URL(request.url()).hostname === "127.0.0.1" || errors.push({ text: request.url() }));
    // Chromium logs the status of a page that has an error status, such as the sign-in page.
    page.on("response", (response) => {
      if (response.request().isNavigationRequest() && [400, 401, 404, 409].includes(response.status())) rejectedUrls.add(response.url());
    });
    await trackNavigation(page, (url) => errors.push({ text: `nothing waited for ${url} to load` }));
    await use(page);
    expect(errors.filter(({ text, url }) => !(rejectedUrls.has(url) && text.startsWith("Failed to load resource")))).toEqual([]);
  },

  /** Variables for the agent of `laptop`. */
  agentEnvironment: [{}, { option: true }],

  /** The home of a device that is online. Its owner is signed in to `page`. */
  laptop: async ({ hub, page, agentEnvironment }, use) => {
    await hub.start();
    const laptop = await hub.connectDevice("laptop", agentEnvironment);
    await hub.signIn(page);
    await use(laptop);
  },
});

/** Checks the page as it is now, in each colour scheme at each width. ARA_SCREENSHOTS names a directory for screenshots. */
const checkPage = (page, name) => withUpdatesPaused(page, () => checkEachView(page, name));

async function checkEachView(page, name) {
  await page.evaluate(axe.source);
  for (const [device, width] of Object.entries(WIDTHS).reverse()) {
    await page.setViewportSize({ width, height: 800 });
    for (const colorScheme of ["dark", "light"]) {
      const view = `${name}-${device}-${colorScheme}`;
      await page.emulateMedia({ colorScheme });
      const { violations } = await page.evaluate(() => axe.run({ resultTypes: ["violations"], preload: false }));
      const descriptions = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`));
      expect.soft(descriptions, `axe on ${view}`).toEqual([]);
      expect.soft(await page.evaluate(() => document.documentElement.scrollWidth), `width of ${view}`).toBe(width);
      const screenshotDirectory = process.env.ARA_SCREENSHOTS;
      if (screenshotDirectory) await page.screenshot({ path: join(screenshotDirectory, `${view}.png`), fullPage: true });
    }
  }
  expect.soft(await listControlsMissedByTab(page), `controls of ${name} that Tab does not reach and outline`).toEqual([]);
}

async function listControlsMissedByTab(page) {
  const missed = await page.evaluateHandle(() => {
    const controls = document.querySelectorAll("a, button, input, select, textarea, summary");
    const missed = new Set([...controls].filter((control) => control.checkVisibility()));
    addEventListener("focusin", ({ target }) => getComputedStyle(target).outlineStyle !== "none" && missed.delete(target));
    return missed;
  });
  // One full cycle from the current focus, plus a few tab stops in the browser's own controls. A date input has four.
  const countTabStops = (controls) => [...controls].reduce((count, control) => count + (control.type === "date" ? 4 : 1), 0);
  for (let remaining = (await missed.evaluate(countTabStops)) + 3; remaining > 0; remaining--) await page.keyboard.press("Tab");
  return missed.evaluate((all) => [...all].filter((control) => control.isConnected).map((control) => control.outerHTML));
}

const getLink = (scope, name) => scope.getByRole("link", { name });
const getButton = (scope, name) => scope.getByRole("button", { name });
const getHeading = (page) => page.getByRole("heading", { level: 1 });

module.exports = { test, expect, checkPage, getLink, getButton, getHeading };
