// A timeline in the console. timeline_clients_test.go sets the scene. The tests go on from one another.
const assert = require("node:assert/strict");
const { after, afterEach, before, test } = require("node:test");
const { launch, openTab } = require("./tab.cjs");

const scene = JSON.parse(process.env.SCENE);
const shownHostile = scene.Hostile.replace("\u202e", "\\u202e");

let browser, tab, page;
const option = (name, more) => page.getByRole("option", { name, ...more });
const seeStep = (step) => page.getByRole("heading", { name: new RegExp(`^Step ${step}\\b`) }).waitFor();

before(async () => {
  browser = await launch();
  tab = await openTab(browser);
  page = tab.page;
  await tab.signIn(process.env.SKERRY_ADMIN_KEY);
});
afterEach(() => tab.checkClean());
after(() => browser.close());

test("an ended sandbox is found, with its branches and diffs as text", async () => {
  await tab.follow("Sandboxes");
  await page.getByLabel("Search").fill(`timeline ${scene.Ended}`);
  await page.getByRole("link", { name: "look for the timeline" }).click();
  await tab.see("This sandbox has ended");
  await option(/^4 .*current.*follows 1/, { selected: true }).waitFor();
  await option(/^3 .*Exit 3.*undone/).click();
  await page.getByRole("row", { name: /refused\.test.*Denied/ }).waitFor();
  await page.keyboard.press("ArrowUp");
  await seeStep(2);
  await page.locator(".diff .added", { hasText: `+two\n+${shownHostile}\\u001b]0;mine` }).waitFor();
  await page.locator(".diff .removed", { hasText: "-one" }).waitFor();
  await tab.screenshot("timeline");

  await page.reload();
  await option(/^2 /, { selected: true }).waitFor();
  await page.setViewportSize({ width: 375, height: 720 });
  await tab.see("+two");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375);
  await tab.screenshot("narrow-timeline");
  await page.setViewportSize({ width: 1360, height: 860 });
});

test("it forks from a step, and is given no token", async () => {
  const answer = page.waitForResponse(/\/fork\?/);
  await page.getByRole("button", { name: "Fork from here" }).click();
  const forked = await (await answer).json();
  assert.deepEqual(Object.keys(forked), ["sandboxID"]);
  await tab.follow(forked.sandboxID);
  await tab.see(/^Running$/);
  await option(/^2 .*current/, { selected: true }).waitFor();
});

test("it says when there is no timeline", async () => {
  await tab.go(`/sandboxes/timeline/${scene.Plain}?tab=timeline`);
  await tab.see("This sandbox has no timeline");
});

// A real thousand would take this test minutes.
test("the keyboard goes through a thousand steps, of which some have lost their checkpoints", async () => {
  const stepOf = (step) => ({
    ...{ step, parent: step - 1, kind: "cell", status: "ok", input: `x = ${step}`, stdout: "", stderr: "", onBranch: true },
    ...{ startedAt: "2026-01-01T00:00:00Z", endedAt: "2026-01-01T00:00:01Z", files: [], fileCount: 0, connections: [] },
    ...(step > 900 ? { checkpoint: true } : { checkpoint: false, checkpointNote: "it has been thinned out" }),
  });
  await page.route(/\/timeline\/\d+\?/, (route) =>
    route.fulfill({
      json: stepOf(
        Number(
          route
            .request()
            .url()
            .match(/(\d+)\?/)[1],
        ),
      ),
    }),
  );
  await page.route(/\/timeline\?/, (route) => {
    const first = route.request().url().includes("nextToken") ? 501 : 1;
    const headers = { "Skerry-Step": "1000", ...(first === 1 && { "X-Next-Token": "rest" }) };
    return route.fulfill({ headers, json: Array.from({ length: 500 }, (_, i) => stepOf(first + i)) });
  });
  await page.reload();
  await tab.see("1,000 steps");
  await page.getByRole("link", { name: "Terminal" }).focus();
  await page.keyboard.press("Tab");
  for (const key of ["Home", "PageDown", "ArrowDown"]) await page.keyboard.press(key);
  await seeStep(11);
  await tab.see("It has been thinned out");
  assert.ok(await page.getByRole("button", { name: "Fork from here" }).isDisabled());
  await tab.screenshot("timeline-long");

  await page.keyboard.press("End");
  await seeStep(1000);
  const [row, list] = await Promise.all([page.locator("#step-1000").boundingBox(), page.getByRole("listbox").boundingBox()]);
  assert.ok(row.y >= list.y && row.y + row.height <= list.y + list.height + 1, JSON.stringify({ row, list }));
  await page.keyboard.press("Tab");
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "Fork from here");
});
