// The console behind a proxy that ends TLS, and takes two gateways in turn. browser_test.go sets the scene.
// These tests use Puppeteer, since Playwright cannot drive Debian's Firefox.
const assert = require("node:assert/strict");
const path = require("node:path");
const { after, afterEach, before, test } = require("node:test");
const puppeteer = require("puppeteer-core");

const { BROWSER, E2B_API_URL, SKERRY_ADMIN_KEY, SKERRY_TEST_SCREENSHOTS } = process.env;
const scene = JSON.parse(process.env.SCENE);
const kind = BROWSER.includes("firefox") ? "firefox" : "chrome";
const PATIENCE_MS = 90_000; // no measure of speed

let browser, page;
const faults = [];
const see = (text) => page.waitForFunction((text) => document.body.textContent.includes(text), { polling: 100 }, text);
const click = (selector) => page.locator(selector).click();
const screenshot = (name) =>
  SKERRY_TEST_SCREENSHOTS && page.screenshot({ path: path.join(SKERRY_TEST_SCREENSHOTS, `${kind}-${name}.png`) });

async function runInTerminal(line) {
  await click("a[href$='tab=terminal']");
  await click(".console button");
  await see("Connected");
  await page.keyboard.type(line);
  await page.keyboard.press("Enter");
}

before(async () => {
  browser = await puppeteer.launch({
    browser: kind,
    executablePath: BROWSER,
    args: kind === "chrome" ? ["--no-sandbox", "--disable-gpu"] : [], // Chromium's sandbox refuses root
    acceptInsecureCerts: true,
    defaultViewport: { width: 1360, height: 860 },
    timeout: PATIENCE_MS,
  });
  page = await browser.newPage();
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.message));
  await page.goto(`${E2B_API_URL}/console`);
});
afterEach(async () => assert.deepEqual([faults, await page.evaluate(() => window.planted)], [[], undefined]));
after(() => browser.close());

test("it signs in, and shows the overview", async () => {
  assert.match(page.url(), /^https:/);
  await page.locator("#key").fill(SKERRY_ADMIN_KEY);
  await page.keyboard.press("Enter");
  await see("1 of 1");
  await page.waitForSelector("figure .legend b");
  await screenshot("overview");
});

test("it finds a sandbox, and shows its text as text", async () => {
  await click("header a[href='#/sandboxes']");
  await page.locator("input[type=search]").fill("note= onerror");
  await page.waitForSelector(".tag.found");
  await click(`a[href$='${scene.Sandbox}']`);
  await see("Ends with its node");
  await see(scene.Hostile.replace("\u202e", "\\u202e"));
});

test("a terminal works through the proxy", async () => {
  await runInTerminal("echo got $((6*7))");
  await see("got 42");
  await screenshot("terminal");
});

test("it goes on when one of the gateways is lost", async () => {
  process.kill(scene.GatewayPID, "SIGKILL");
  await page.reload();
  await runInTerminal("echo still $((6*7))");
  await see("still 42");
  await see("Live");
});
