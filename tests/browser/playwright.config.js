const { execFileSync } = require("node:child_process");
const { tmpdir } = require("node:os");
const { join } = require("node:path");

const chromium = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();

module.exports = {
  testMatch: process.env.ARA_SPEED ? "speed.js" : "*.spec.js",
  forbidOnly: true,
  reporter: "list",
  workers: 2,
  // Long enough for a busy machine. Only a test that fails waits this long.
  timeout: 240_000,
  expect: { timeout: 30_000 },
  outputDir: join(tmpdir(), "ara-browser-results"),
  use: {
    actionTimeout: 30_000,
    screenshot: "only-on-failure",
    viewport: { width: 1200, height: 800 },
    launchOptions: { executablePath: chromium, args: ["--disable-gpu", "--disable-quic"] },
  },
};
