// Times large pages, from the request to the first paint after loading. Use a release build on a quiet machine:
//   ARA_SPEED=1 .ci/browser target/dist/ara

const { test, expect, getLink, getHeading } = require("./support/test");

const [TURN_COUNT, FILE_COUNT, TARGET_MS, LOAD_COUNT] = [10_000, 5_000, 300, 7];

async function measurePageLoad(page, name, url) {
  const samples = [];
  for (let load = 0; load < LOAD_COUNT; load++) {
    await page.goto(url);
    samples.push(
      await page.evaluate(async () => {
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        return { hub: performance.getEntriesByType("navigation")[0].responseEnd, drawn: performance.now() };
      }),
    );
  }
  const getMedian = (metric) => Math.round(samples.map((sample) => sample[metric]).sort((a, b) => a - b)[LOAD_COUNT >> 1]);
  console.log(`${name}: drawn in ${getMedian("drawn")} ms (first: ${Math.round(samples[0].drawn)}), answered in ${getMedian("hub")} ms`);
  expect.soft(getMedian("drawn"), name).toBeLessThan(TARGET_MS);
}

const buildWrite = (path, number) => ["file.write", { path, content: `export const number = ${number};\n${"// A line.\n".repeat(20)}` }];

test("a long session renders within the target time", async ({ page, hub, laptop: _ }) => {
  test.setTimeout(0);
  const session = await hub.beginSession("coder", "Many turns");
  for (let turn = 0; turn < TURN_COUNT; turn++) await session.applyTurn(`Step ${turn}`, buildWrite(`src/${turn % 100}.js`, turn));
  await measurePageLoad(page, `${TURN_COUNT} turns`, session.url);
  await expect(page.getByRole("heading", { name: `${TURN_COUNT} turns` })).toBeVisible();
  await measurePageLoad(page, "earlier turns", await getLink(page, "Earlier turns").evaluate((earlier) => earlier.href));
});

test("a large diff renders within the target time", async ({ page, hub, laptop }) => {
  test.setTimeout(0);
  const paths = Array.from({ length: FILE_COUNT }, (_, file) => `src/${file % 50}/${file}.js`);
  paths.forEach((path, file) => laptop.write(path, buildWrite(path, file)[1].content));
  const session = await hub.beginSession("coder", "Many files");
  for (let start = 0; start < FILE_COUNT; start += 100) {
    await session.applyTurn("Renumber", ...paths.slice(start, start + 100).map((path, file) => buildWrite(path, -start - file - 1)));
  }
  await measurePageLoad(page, `${FILE_COUNT} files`, `${session.url}/diff`);
  await expect(getHeading(page)).toHaveText(`${FILE_COUNT} changes`);
  await measurePageLoad(page, "next files", await getLink(page, "Next files").evaluate((next) => next.href));
});
