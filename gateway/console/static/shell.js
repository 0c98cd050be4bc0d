// What surrounds every view: the navigation, who is signed in, and whether the news is fresh.

import * as api from "./api.js";
import { h, patch } from "./dom.js";
import { showDrill, showDrills } from "./drills.js";
import { clock, sentence, setClock } from "./format.js";
import { follow, Shared, turns } from "./live.js";
import { showOverview } from "./overview.js";
import { showPlayground } from "./playground.js";
import { currentRoute, link } from "./route.js";
import { showSandbox } from "./sandbox.js";
import { showSandboxes } from "./sandboxes.js";
import { brand } from "./signin.js";
import { themeButton } from "./theme.js";
import { badge, empty, loaded, notice } from "./widgets.js";

/** @typedef {import("./route.js").View} View */

/**
 * Views, by the first part of a path and the number of its parts.
 * @type {Map<string, (view: View) => void>}
 */
const VIEWS = new Map([
  ["/0", showOverview],
  ["sandboxes/1", showSandboxes],
  ["sandboxes/3", showSandbox],
  ["playground/1", showPlayground],
  ["drills/1", showDrills],
  ["drills/2", showDrill],
]);

/** @param {View} view */
const showMissing = ({ root }) => root.append(empty("There is no such page", h("a", { href: link([]) }, "Go to the overview")));

/**
 * Runs until the reader signs out, or the key is refused.
 * @returns {Promise<string>} why, unless it was the reader's wish
 */
export async function showShell() {
  const nav = h("nav", { "aria-label": "Sections" });
  const status = h("span", { class: "status" });
  const signOut = h("button", { class: "quiet" }, "Sign out");
  const banner = h("div", { class: "banner", role: "alert" });
  const main = h("main", { tabindex: -1 });
  document.body.replaceChildren(h("header", {}, brand(), nav, h("div", { class: "tools" }, status, themeButton(), signOut)), banner, main);

  const session = new AbortController();
  /** @type {Shared<API.Overview> | undefined} */
  let overview;
  const isCurrent = new Shared(true);
  /** @type {string} */
  const reason = await new Promise((end) => {
    signOut.addEventListener("click", () => end(""));
    follow(session.signal, api.overview, ({ data, error }) => {
      if (error?.status === 401) return end("Your key is no longer accepted. It may have been revoked.");
      if (!data) {
        const waiting = loaded({ error }, () => null);
        return patch(main, waiting);
      }
      patch(
        status,
        badge(error ? "warn" : "good", error ? "Reconnecting" : "Live"),
        h("span", { class: "who", title: data.tenant }, data.tenant ?? "Operator"),
      );
      const asOf = clock(Date.parse(data.now) / 1000);
      patch(banner, error && notice("warn", sentence(error.message), ` This is how things were at ${asOf}. Still trying.`));
      main.classList.toggle("stale", Boolean(error));
      isCurrent.set(!error);
      if (error) return;
      setClock(data.now);
      if (overview) return overview.set(data);
      overview = new Shared(data);
      navigate(nav, { root: main, signal: session.signal, overview, isCurrent });
    });
  });
  session.abort();
  return reason;
}

/**
 * Shows the view that the URL names, now and whenever it changes.
 * @param {HTMLElement} nav
 * @param {Omit<View, "path" | "query" | "session">} session
 */
function navigate(nav, { root, signal, overview, isCurrent }) {
  const sections = [
    ["", "Overview"],
    ["sandboxes", "Sandboxes"],
    ["playground", "Playground"],
    ...(overview.value.tenant ? [] : [["drills", "Drills"]]),
  ];
  const nextTurn = turns(signal);
  /** @type {View | undefined} */
  let view;
  const show = () => {
    const { path, query } = currentRoute();
    if (view && link(view.path) === link(path)) return view.query.set(query);

    const section = path[0] ?? "";
    patch(
      nav,
      sections.map(([name, label]) => h("a", { href: link([name]), "aria-current": name === section && "page" }, label)),
    );
    root.replaceChildren();
    if (view) root.focus({ preventScroll: true }); // so that Tab goes on from the new view
    scrollTo(0, 0);
    view = { root, signal: nextTurn(), session: signal, path, query: new Shared(query), overview, isCurrent };
    (VIEWS.get(`${section}/${path.length}`) ?? showMissing)(view);
    document.title = `${root.querySelector("h1")?.textContent ?? "Console"} · Skerry`;
  };
  addEventListener("hashchange", show, { signal });
  show();
}
