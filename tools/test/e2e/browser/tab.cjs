// A browser's tab on the console, which notes whatever should never happen there.
const assert = require("node:assert/strict");
const path = require("node:path");
const { chromium } = require("playwright-core");

const { E2B_API_URL, BROWSER, SKERRY_TEST_SCREENSHOTS } = process.env;

// Chromium takes any name under localhost for this host. As in most deployments, the
// console and the sandboxes' pages are then of one site.
const DOMAIN = `skerry.localhost:${new URL(E2B_API_URL).port}`;
const ORIGIN = `http://api.${DOMAIN}`;

const launch = () =>
  chromium.launch({
    executablePath: BROWSER,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });

async function openTab(browser) {
  const context = await browser.newContext({ viewport: { width: 1360, height: 860 } });
  context.setDefaultTimeout(60_000); // no measure of speed
  const page = await context.newPage();
  const faults = [];
  const checkOrigin = (url) => new URL(url).host === new URL(ORIGIN).host || faults.push(`a request to ${url}`);
  page.on("request", (request) => checkOrigin(request.url()));
  page.on("websocket", (socket) => checkOrigin(socket.url()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => /Content Security Policy|Trusted/i.test(message.text()) && faults.push(message.text()));
  await page.goto(`${ORIGIN}/console`);

  const go = (route) => page.evaluate((hash) => location.assign(hash), `#${route}`);
  const see = (text) => page.getByText(text).filter({ visible: true }).first().waitFor();
  return {
    page,
    faults,
    async signIn(key) {
      await page.getByLabel("Key").fill(key);
      await page.keyboard.press("Enter");
    },
    go,
    see,
    /** Returns a function that types a line. */
    async openTerminal(tenant, id) {
      await go(`/sandboxes/${tenant}/${id}?tab=terminal`);
      await see(id);
      await page.getByRole("button", { name: "Open terminal" }).click();
      await see("Connected");
      return (line) => page.keyboard.type(line).then(() => page.keyboard.press("Enter"));
    },
    follow: (name) => page.getByRole("link", { name, exact: true }).first().click(),
    async checkClean() {
      assert.deepEqual(faults, []);
      assert.equal(
        await page.evaluate(() => window.planted ?? document.querySelector("img[src*=planted], main i:not(:empty)")?.outerHTML),
        undefined,
      );
    },
    async screenshot(name) {
      if (SKERRY_TEST_SCREENSHOTS) await page.screenshot({ path: path.join(SKERRY_TEST_SCREENSHOTS, `${name}.png`), fullPage: true });
    },
  };
}

module.exports = { DOMAIN, ORIGIN, launch, openTab };
