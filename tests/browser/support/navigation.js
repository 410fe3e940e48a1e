// Race-free navigation. A page can change during a test in two ways: another page loads, or a live page updates itself.
// `waitForNavigation` waits for the first, and `withUpdatesPaused` delays the second.

const { expect } = require("@playwright/test");

const navigatingPages = new WeakSet();

/** Calls `onUnexpected` for each navigation outside `waitForNavigation`, so that a missing wait always fails. */
async function trackNavigation(page, onUnexpected) {
  page.on("request", (request) => request.isNavigationRequest() && !navigatingPages.has(page) && onUnexpected(request.url()));
  for (const method of ["goto", "reload"]) {
    const original = page[method].bind(page);
    page[method] = (...args) => waitForNavigation(page, () => original(...args));
  }
  // A live page updates as soon as these resolve, so `updatePause` delays them.
  await page.addInitScript(() => {
    for (const [owner, name] of [[window, "fetch"], [Response.prototype, "text"]]) {
      const original = owner[name];
      owner[name] = function (...args) {
        return original.apply(this, args).finally(() => window.updatePause?.promise);
      };
    }
  });
}

/** Runs `action`, which navigates, and waits until the new page has loaded. */
async function waitForNavigation(page, action) {
  navigatingPages.add(page);
  const [, result] = await Promise.all([page.waitForEvent("load"), action()]);
  navigatingPages.delete(page);
  return result;
}

/** Runs `action` while the page's live updates are paused. */
async function withUpdatesPaused(page, action) {
  await page.evaluate(() => void (window.updatePause = Promise.withResolvers()));
  await action();
  await page.evaluate(() => window.updatePause?.resolve());
}

/** Runs `action` on `control`. Updates are paused only once it is visible, since an update may add it. */
async function useControl(control, action) {
  await expect(control).toBeVisible();
  await withUpdatesPaused(control.page(), () => action(control.page()));
}

async function focusAndPress(control, key) {
  const { keyboard } = control.page();
  for (let presses = 0; !(await control.evaluate((element) => element === document.activeElement)); presses++) {
    expect(presses, `Tab reaches ${control}`).toBeLessThan(100);
    await keyboard.press("Tab");
  }
  await keyboard.press(key);
}

/** Clicks `control`, and waits for the page that it opens. */
const navigateByClick = (control) => useControl(control, (page) => waitForNavigation(page, () => control.click()));
/** Tabs to `control`, presses Enter, and waits for the page that it opens. */
const navigateByKeyboard = (control) => useControl(control, (page) => waitForNavigation(page, () => focusAndPress(control, "Enter")));
/** Tabs to `control`, which must not navigate, and presses `key`. */
const pressKey = (control, key) => useControl(control, () => focusAndPress(control, key));

module.exports = { trackNavigation, waitForNavigation, withUpdatesPaused, navigateByClick, navigateByKeyboard, pressKey };
