// The console's playground, by keyboard. portable_test.go sets the scene.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { launch, openTab } = require("./tab.cjs");

const scene = JSON.parse(process.env.SCENE);

test("the playground runs, forks, sends and brings back", async (t) => {
  const browser = await launch();
  t.after(() => browser.close());
  const tab = await openTab(browser);
  const { page, see } = tab;
  const press = (name) => page.getByRole("button", { name, exact: true }).press("Enter");
  const start = async (code) => {
    await page.getByLabel("Code").fill(code);
    await page.keyboard.press("Control+Enter");
  };
  const run = async (code) => {
    await start(code);
    await page.getByRole("button", { name: "Run", exact: true }).waitFor();
    return page.locator(".cells article:last-child pre:last-of-type").textContent();
  };
  const awaitIsolate = (name) => page.getByLabel("Isolate").locator("option:checked", { hasText: name }).waitFor({ state: "attached" });

  await tab.signIn(process.env.E2B_API_KEY);
  await tab.follow("Playground");
  await press("Run");
  await see("[ 1, 4, 9 ]");
  await press("/home/user/squares.json");
  await see("[1,4,9]");

  const hostile = JSON.stringify(scene.Hostile);
  const name = JSON.stringify(scene.Hostile.replaceAll("/", ""));
  assert.match(await run(`writeFileSync(${name}, ${hostile}); console.log(${hostile}); throw new Error(${hostile})`), /<img src.*\\u202e/);
  await page.getByRole("button", { name: /^\/home\/user\/<img/ }).press("Enter");
  await page.locator("pre.contents", { hasText: "<img src=/planted" }).waitFor();

  await start("squares.length = 0; console.log('spin' + 'ning'); for (;;);");
  await see("spinning");
  await press("Stop");
  await see("Interrupted");

  await press("Fork");
  await awaitIsolate("a fork of isolate 1");
  assert.equal(await run("squares.push(16)"), "4");
  await press("Send to a server");
  await see("A copy runs as");
  const id = await page.getByLabel("Sandbox ID").inputValue();
  const { Sandbox } = await import("../../../../sdk/js/dist/index.js");
  const box = await Sandbox.connect(id);
  t.after(() => box.kill());
  assert.equal((await box.getInfo()).allowInternetAccess, false);
  assert.equal((await box.runCode("squares.push(25)")).text, "5");
  await tab.screenshot("playground");

  await tab.follow(id);
  await see("isolate-js");
  await page.goBack();
  await page.getByLabel("Sandbox ID").press("Enter");
  await awaitIsolate(`from ${id}`);
  assert.equal(await run("squares.join()"), "1,4,9,16,25");
  await page.getByLabel("Isolate").selectOption({ index: 0 });
  assert.equal(await run("squares.join()"), "1,4,9");

  await page.getByLabel("Sandbox ID").fill(scene.Others);
  await page.keyboard.press("Enter");
  await page.locator(".server .notice.bad").waitFor();

  await page.setViewportSize({ width: 360, height: 740 });
  await page.emulateMedia({ colorScheme: "dark" });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  await tab.screenshot("playground-phone");
  await tab.checkClean();

  // The policy allows no other worker, such as one from a sandbox's files.
  const startOther = () => {
    try {
      return String(new Worker("/files?path=a.js"));
    } catch (error) {
      return error.name;
    }
  };
  assert.equal(await page.evaluate(startOther), "TypeError");
});
