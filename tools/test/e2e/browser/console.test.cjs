// The console in Chromium. console_test.go sets the scene. The tests go on from one another.
const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const { createHash } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { after, afterEach, before, test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const { promisify } = require("node:util");
const { DOMAIN, ORIGIN, launch, openTab } = require("./tab.cjs");

const { E2B_API_URL, E2B_API_KEY, SKERRY_ADMIN_KEY } = process.env;
const scene = JSON.parse(process.env.SCENE);
const shownHostile = scene.Hostile.replace("\u202e", "\\u202e");

async function call(method, route, { key = E2B_API_KEY, body } = {}) {
  const response = await fetch(E2B_API_URL + route, { method, headers: { "X-API-Key": key }, body: JSON.stringify(body) });
  assert.ok(response.ok, `${method} ${route}: ${response.status}`);
  return response.status === 204 ? null : response.json();
}

const skerry = (...args) => promisify(execFile)(scene.Program, args);
const restart = (...names) => skerry("dev", "restart", "--dir", scene.Dir, ...names);
const signal = (name, which) =>
  process.kill(JSON.parse(readFileSync(`${scene.Dir}/processes.json`)).find((p) => p.name === name).pid, which);

const create = async (metadata) => (await call("POST", "/sandboxes", { body: { templateID: "base", timeout: 600, metadata } })).sandboxID;
const focused = () => page.evaluate(() => document.activeElement.textContent);
const legend = (title, name) => page.locator("figure", { hasText: title }).locator(".legend span", { hasText: name });

let browser, tab, page;
before(async () => {
  browser = await launch();
  tab = await openTab(browser);
  page = tab.page;
});
afterEach(() => tab.checkClean());
after(() => browser.close());

test("it takes only a right key, and keeps that out of cookies and the URL", async () => {
  await tab.signIn(`e2b_${"0".repeat(40)}`);
  await tab.see("That key is wrong");
  await tab.screenshot("signin");
  await tab.signIn(` ${SKERRY_ADMIN_KEY} `);
  await tab.see("Operator");
  await page.reload();
  await tab.see("Operator");
  assert.deepEqual(await page.context().cookies(), []);
  assert.equal(page.url(), `${ORIGIN}/console`);
});

test("the map has the regions in their places, and where checkpoints go", async () => {
  const places = [];
  for (const name of ["sjc: Healthy, 2 running", "fra: Healthy, 2 running", "sin: Healthy, 0 running"]) {
    places.push(await page.getByRole("link", { name }).boundingBox());
  }
  const [sjc, fra, sin] = places;
  assert.ok(sjc.x < fra.x && fra.x < sin.x && fra.y < sjc.y && sjc.y < sin.y, JSON.stringify(places));
  await page.getByTitle(/^1 durable sandbox of fra can come back in/).waitFor();
  await tab.see("fra-node-1");
  for (const title of ["Running sandboxes", "Time to create, median"]) {
    await page.locator("figure", { hasText: title }).locator("path[d^=M]").first().waitFor({ state: "attached" });
  }
  await tab.screenshot("overview");
});

test("the list pages and filters", async () => {
  await page.route(/limit=50/, (route) => route.continue({ url: route.request().url().replace("limit=50", "limit=3") }));
  await tab.follow("Sandboxes");
  await page.locator("a[href]", { hasText: "Older" }).waitFor();
  await page.getByLabel("Durability").focus();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await tab.see(scene.Tenants);
  assert.equal(await focused(), "Older");
  await tab.follow("Newer");
  await tab.see(scene.Durable);
  await page.unrouteAll();

  await page.getByLabel("Search").fill("ACME");
  await tab.see(/^1 sandbox$/);
  await page.getByLabel("State").selectOption("paused");
  await tab.see("No sandbox matches");
  await tab.follow("Clear the filters");
  await tab.see("4 sandboxes");
  await tab.see(shownHostile);
  await tab.screenshot("sandboxes");
});

test("a search takes all its words whole, shows what matches, and outlasts a look at a sandbox", async () => {
  const long = "x".repeat(100);
  const id = await create({ a: "1", b: "2", c: "3", d: "4", job: "b3", team: "red", url: `${long}/right` });
  const search = (text) => page.getByLabel("Search").fill(text);
  for (const [text, shown] of [
    [`url=${long}/wrong`, "No sandbox matches"],
    ["/RIGHT", /^url=…x+\/right$/],
    ["team=red job=b4", "No sandbox matches"],
    [long.repeat(11), "at most 1024 bytes"],
    ["team=red  job=b3", "job=b3"],
  ]) {
    await search(text);
    await tab.see(shown);
  }
  assert.deepEqual(await page.locator(".tag.found").allInnerTexts(), ["job=b3", "team=red"]);
  await tab.screenshot("search");
  await tab.follow(id);

  await tab.see("Ends with its node");
  await call("POST", `/sandboxes/${id}/pause`);
  await tab.see("Saved, and outlives its node");
  await call("POST", `/sandboxes/${id}/connect`, { body: { timeout: 600 } });
  await tab.see("Goes back to its last saved state");

  await page.reload();
  await tab.follow("← Sandboxes");
  await tab.see(/^1 sandbox$/);
  assert.equal(await page.getByLabel("Search").inputValue(), "team=red  job=b3");
  await call("DELETE", `/sandboxes/${id}`);
  await search("");
  await tab.see("4 sandboxes");
});

test("it follows a sandbox's life, and keeps the keyboard's place", async () => {
  await page.getByRole("link", { name: scene.Site }).focus();
  const sandboxID = await create();
  await tab.see(sandboxID);
  assert.equal(await focused(), scene.Site);

  await tab.openTerminal("default", sandboxID);
  await call("DELETE", `/sandboxes/${sandboxID}`);
  await tab.see("This sandbox has ended");
  assert.ok(await page.getByRole("button", { name: "Open terminal" }).isDisabled());
  await tab.screenshot("ended");
});

test("a sandbox's tabs show what it has done, as text", async () => {
  await tab.go(`/sandboxes/default/${scene.Site}`);
  await tab.see(`${shownHostile}=${shownHostile}`);
  await tab.see("Of 2 GiB");
  await tab.screenshot("metrics");
  await tab.follow("Egress");
  await page.getByRole("row", { name: /refused\.test.*Denied/ }).waitFor();
  await tab.screenshot("egress");
  await tab.checkClean();

  await tab.follow("Forks");
  const ended = page.locator(`li[data-key=${scene.Site}] li[data-key=${scene.Child}]`);
  await ended.getByRole("link", { name: scene.Grandchild }).waitFor();
  assert.match(await ended.locator("div").first().innerText(), /Ended/);
  await tab.screenshot("forks");
  await tab.follow(scene.Child);
  await tab.see("This sandbox has ended");
  await ended.getByRole("link", { name: scene.Grandchild }).waitFor();
  await tab.screenshot("forks-of-ended");

  await tab.go(`/sandboxes/default/${scene.Durable}?tab=events`);
  await page.getByRole("row", { name: /Moved sin fra/ }).waitFor();
  await tab.screenshot("events");
  await tab.go(`/sandboxes/default/${encodeURIComponent(scene.Hostile)}`);
  await tab.see("There is no such sandbox");
});

test("the operator's terminal runs commands, and leaves no shell behind", async () => {
  const run = await tab.openTerminal("acme", scene.Tenants);
  await run(`head -c 1500000 /dev/zero | tr '\\0' '\\r'; echo "$USER has $((6 * 7)) and $(stty size | cut -d' ' -f2) columns"`);
  await tab.see(/user has 42 and 1\d\d columns/); // after more than the gateway sends unasked
  await run(`printf '\\e[38;2;1;200;3m<i>%s</i>\\e[0m\\n' green; ls -l /`);
  // Rows are drawn anew as output comes, so the span is looked for each time.
  await page.waitForFunction(() =>
    [...document.querySelectorAll("span")].some((s) => s.textContent === "<i>green</i>" && getComputedStyle(s).color === "rgb(1, 200, 3)"),
  );
  await tab.screenshot("terminal");
  await page.keyboard.press("Shift+Tab");
  assert.equal(await focused(), "Close terminal");

  const { envdAccessToken } = await call("GET", `/sandboxes/${scene.Tenants}`, { key: scene.TenantKey });
  const headers = { "E2b-Sandbox-Id": scene.Tenants, "X-Access-Token": envdAccessToken, "Content-Type": "application/json" };
  const shells = async () =>
    (await (await fetch(`${E2B_API_URL}/process.Process/List`, { method: "POST", headers, body: "{}" })).json()).processes ?? [];
  assert.equal((await shells()).length, 1);
  await page.keyboard.press("Enter");
  for (let tries = 0; (await shells()).length > 0; tries++) {
    assert.ok(tries < 900, "the shell runs on");
    await sleep(100);
  }

  await (await tab.openTerminal("acme", scene.Tenants))("exit 3");
  await tab.see("The shell has exited with code 3");
  await page.keyboard.press("Tab");
  assert.equal(await page.evaluate(() => document.activeElement.closest(".xterm")), null);
});

test("drills' reports are shown, as text", async () => {
  await tab.follow("Drills");
  await tab.see(shownHostile);
  await tab.screenshot("drills");
  await tab.follow(shownHostile);
  await tab.see("Canaries");
  await tab.checkClean();
  await page.goBack();
  await tab.follow("node-loss");
  await tab.see("Fault: kill sjc-node-1");
  await page.locator("figure .band").waitFor();
  const shares = (await page.locator("tbody td:last-child").allInnerTexts()).map((text) => text.match(/\d+/g).map(Number));
  const [failed, all] = [0, 1].map((i) => shares.reduce((sum, share) => sum + share[i], 0));
  await tab.see(new RegExp(`^${failed}of ${all}: .* to durable canaries, and .* to the ordinary one$`));
  assert.equal(await legend("Calls per second", "Creates").innerText(), "Creates");
  await page.locator("figure svg").press("ArrowLeft");
  assert.match(await legend("Calls per second", "Creates").innerText(), /\d\/s$/);
  await tab.screenshot("drill");
});

test("no view is wider than a narrow window", async () => {
  await page.setViewportSize({ width: 375, height: 720 });
  await page.getByRole("button", { name: "Switch between light and dark" }).click();
  for (const [name, route, text] of [
    ["overview", "/", "fra-node-1"],
    ["sandboxes", "/sandboxes", scene.Site],
    ["sandbox", `/sandboxes/default/${scene.Site}`, "Of 2 GiB"],
  ]) {
    await tab.go(route);
    await tab.see(text);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, name);
    await tab.screenshot(`narrow-${name}`);
  }
  await tab.see("Operator");
  await tab.openTerminal("default", scene.Site);
  const screen = await page.locator(".screen").boundingBox();
  assert.ok(screen.y >= 0 && screen.y + screen.height <= 721, JSON.stringify(screen));
  await page.setViewportSize({ width: 1360, height: 860 });
});

test("a sandbox's page never has the console's origin", async () => {
  const { envdAccessToken } = await call("GET", `/sandboxes/${scene.Site}`);
  const signed = (file) => {
    const signature = createHash("sha256").update(`${file}:read::${envdAccessToken}`).digest("base64").replace(/=+$/, "");
    return `${ORIGIN}/files?${new URLSearchParams({ path: file, signature: `v1_${signature}` })}`;
  };
  // A tab's storage is there for any page of its origin, so this is the same tab.
  const visit = async (url) => {
    await page.goto(url);
    return page.evaluate(() => {
      const found = { title: document.title, origin: window.origin, ran: window.ran ?? false };
      try {
        return { ...found, key: sessionStorage.getItem("skerry.key") };
      } catch (error) {
        return { ...found, key: error.name };
      }
    });
  };
  const walledOff = { title: "theirs", origin: "null", ran: false, key: "SecurityError" };
  await assert.rejects(visit(signed("/tmp/site/index.html")), /Download is starting/);
  await page.setExtraHTTPHeaders({ "E2b-Sandbox-Id": scene.Site, "E2b-Sandbox-Port": "8000" });
  assert.deepEqual(await visit(`${ORIGIN}/console/`), walledOff);
  await page.setExtraHTTPHeaders({});

  const theirs = `http://8000-${scene.Site}.${DOMAIN}`;
  assert.deepEqual(await visit(`${theirs}/console/`), { title: "theirs", origin: theirs, ran: true, key: null });
  const opened = page.context().waitForEvent("page");
  const read = await page.evaluate(async (url) => {
    window.popup = open(url);
    await new Promise((resolve) =>
      document.documentElement.append(Object.assign(document.createElement("iframe"), { src: url, onload: resolve })),
    );
    return fetch(url, { mode: "no-cors" }).catch((error) => error.name);
  }, `${ORIGIN}/console`);
  assert.equal(read, "TypeError");
  assert.ok(!page.frames().some((frame) => frame.url().startsWith(ORIGIN)), "the console is in a frame");
  const popup = await opened;
  await popup.waitForURL(`${ORIGIN}/console*`);
  assert.equal(await popup.evaluate(() => window.opener), null);
  await popup.close();

  assert.equal((await visit(`${ORIGIN}/console`)).key, SKERRY_ADMIN_KEY);
  // Even a mistake of the console's could not load a sandbox's file as a script, or parse text as HTML.
  const mistakes = await page.evaluate(
    (src) =>
      [
        () => document.createElement("script").setAttribute("src", src),
        () => document.body.insertAdjacentHTML("beforeend", "<i>x</i>"),
      ].map((mistake) => {
        try {
          return mistake();
        } catch (error) {
          return error.name;
        }
      }),
    signed("/tmp/site/planted.js"),
  );
  assert.deepEqual(mistakes, ["TypeError", "TypeError"]);
  await tab.see("Operator");
  tab.faults.length = 0;
});

test("a tenant sees only its own, until its key is revoked", async () => {
  const tenant = await openTab(browser);
  await tenant.signIn(scene.TenantKey);
  await tenant.page.getByRole("link", { name: "fra: Healthy, 1 running" }).waitFor();
  assert.doesNotMatch(await tenant.page.locator("body").innerText(), /sjc|node-1|Drills/);
  await tenant.screenshot("tenant");

  await tenant.go("/drills");
  await tenant.see("Drills are for the operator");

  // A region that the tenant may no longer use counts for as long as it has sandboxes there.
  await call("PUT", "/admin/tenants/acme", { key: SKERRY_ADMIN_KEY, body: { regions: ["sin"] } });
  await tenant.go("/");
  await tenant.see("This tenant may start no more sandboxes here");
  await tenant.see("1 running");
  await tenant.follow("fra");
  await tenant.see(scene.Tenants);

  // A build without xterm.js says so.
  await tenant.page.route(/xterm/, (route) => route.fulfill({ status: 404 }));
  await tenant.go(`/sandboxes/acme/${scene.Tenants}?tab=terminal`);
  await tenant.page.getByRole("button", { name: "Open terminal" }).click();
  await tenant.see("This build has no terminal");

  // The gateway ends a terminal itself, whatever the page does.
  const { key, id } = await call("POST", "/admin/keys", { key: SKERRY_ADMIN_KEY, body: { tenant: "acme" } });
  const connect = (sandbox) =>
    tenant.page.evaluate(
      ([url, key]) =>
        new Promise((resolve) => {
          const socket = new WebSocket(url, ["skerry.terminal.v1", `skerry.key.${key}`]);
          socket.onmessage = ({ data }) => {
            window.ending = typeof data === "string" && JSON.parse(data).reason;
            resolve(window.ending);
          };
        }),
      [`${ORIGIN.replace("http", "ws")}/console/api/sandboxes/${sandbox}/terminal`, key],
    );
  assert.match(await connect(scene.Site), /was not found/);
  assert.equal(await connect(scene.Tenants), false);
  await call("DELETE", `/admin/keys/${id}`, { key: SKERRY_ADMIN_KEY });
  await tenant.page.waitForFunction(() => window.ending === "the key has been revoked");

  await call("DELETE", `/admin/keys/${scene.TenantKeyID}?killSandboxes=true`, { key: SKERRY_ADMIN_KEY });
  await tenant.see("Your key is no longer accepted");
  assert.equal(await tenant.page.evaluate(() => sessionStorage.length), 0);
  assert.deepEqual(tenant.faults, []);
  await tenant.page.context().close();
});

test("it says when a node is lost", async () => {
  signal("sjc-node-1", "SIGKILL");
  await page.getByRole("link", { name: "sjc: Degraded, 2 unreachable" }).waitFor();
  await page.getByRole("row", { name: /sjc-node-1 sjc Unreachable \w+ – – –/ }).waitFor();
  await tab.screenshot("node-down");
  await tab.follow("Sandboxes");
  await page.getByRole("row", { name: `${scene.Site} Unreachable` }).waitFor();
  await tab.go(`/sandboxes/default/${scene.Site}?tab=terminal`);
  await tab.see(/^Unreachable$/);
  assert.ok(await page.getByRole("button", { name: "Open terminal" }).isDisabled());
  await tab.screenshot("unreachable");
  await restart("sjc-node-1");
  await tab.see(/^Running$/);
  await tab.follow("Overview");
});

test("it says when a region is down, and when the gateway is gone", async () => {
  await legend("Running sandboxes", /^sin0$/).waitFor();
  signal("sin-scheduler-1", "SIGKILL");
  await page.getByRole("link", { name: "sin: Down" }).waitFor();
  assert.deepEqual(await page.locator("figure .legend span", { hasText: "sin" }).allTextContents(), Array(4).fill("sin–"));
  await page.getByRole("row", { name: /sin-node-1 sin Unknown \w+ – – –/ }).waitFor();
  await tab.see("without sin");
  await tab.screenshot("region-down");
  await tab.follow("Sandboxes");
  await tab.see("Sandboxes in sin may be missing");
  await restart("sin-scheduler-1");

  await tab.openTerminal("default", scene.Site);
  signal("gateway", "SIGTERM");
  await tab.see("The gateway is stopping");
  await tab.see("The gateway does not answer");
  await tab.see(/^Unknown$/);
  await tab.screenshot("gateway-gone");
  await restart("gateway");
  await tab.see(/^Live$/);
  await page.getByRole("button", { name: "Sign out" }).click();
  await tab.see("Sign in to the console");
});
