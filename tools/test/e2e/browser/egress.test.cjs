// Refused connections in the console. browser_test.go sets the scene.
const { test } = require("node:test");
const { launch, openTab } = require("./tab.cjs");

const scene = JSON.parse(process.env.SCENE);

test("the egress view says who has refused a TCP connection", async (t) => {
  const browser = await launch();
  t.after(() => browser.close());
  const tab = await openTab(browser);
  await tab.signIn(process.env.E2B_API_KEY);
  await tab.go(`/sandboxes/default/${scene.Sandbox}?tab=egress`);
  await tab.page.getByRole("row", { name: new RegExp(`${scene.Denied} TCP 2222 Denied not in allowOut`) }).waitFor();
  await tab.page.getByRole("row", { name: new RegExp(`${scene.Closed} TCP 2223 Failed .*refused`) }).waitFor();
  await tab.screenshot("egress-refused");
  await tab.checkClean();
});
