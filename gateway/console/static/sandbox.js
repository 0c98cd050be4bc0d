// One sandbox: what it is, and a tab for each thing that is known of it.

import * as api from "./api.js";
import { h, patch } from "./dom.js";
import { showForks } from "./forks.js";
import { duration, mebibytes, plural, sentence } from "./format.js";
import { showEgress, showEvents, showMetrics } from "./history.js";
import { follow, Shared, turns } from "./live.js";
import { sandboxLink } from "./route.js";
import { listLink, nameOf, stateBadge } from "./sandboxes.js";
import { terminalPanel } from "./terminal.js";
import { showTimeline } from "./timeline.js";
import { badge, loaded, muted, notice, theirs, when } from "./widgets.js";

/**
 * What a tab is given.
 * @typedef {object} Tab
 * @property {HTMLElement} root
 * @property {AbortSignal} signal
 * @property {api.Sandbox} sandbox
 * @property {Shared<URLSearchParams>} query
 * @property {Shared<import("./live.js").Live<API.Sandbox>>} record
 */

const CONDITIONS = {
  unreachable: "Its region does not hear from its node, so it is not known whether this sandbox still runs.",
  "in-transit": "It is saved, and waits to run on another node.",
  suspended: "Its host has saved and stopped it, to make room or to shut down. The next call resumes it.",
};

/** @param {import("./route.js").View} view */
export function showSandbox({ root, signal, path: [, tenant, id], query, overview }) {
  const sandbox = new api.Sandbox(tenant, id);
  /** @type {Tab["record"]} */
  const record = new Shared({});
  const [state, facts, panel] = [h("span"), h("div"), h("div")];
  const nav = h("nav", { class: "tabs", "aria-label": "About this sandbox" });
  // It stays on the page, so that its shell outlasts a look at another tab.
  const terminal = terminalPanel({ signal, sandbox, record }, !overview.value.tenant);
  root.append(
    h("a", { class: "back", href: listLink() }, "← Sandboxes"),
    h("div", { class: "title" }, h("h1", { class: "id" }, theirs(id)), state),
    facts,
    nav,
    panel,
    terminal,
  );

  follow(signal, sandbox.describe, async (live) => {
    const { data, error } = live;
    // The link had a name, which may pass to another sandbox while the page is open.
    if (data && data.sandboxID !== id) return location.replace(sandboxLink(data, query.value.get("tab") ?? ""));
    record.set(live);
    if (error?.status !== 404) {
      patch(state, error ? badge("warn", error.status === 503 ? "Unreachable" : "Unknown") : data && stateBadge(data));
      return patch(facts, loaded(live, describe));
    }
    const isLost = overview.value.regions.some((region) => region.incidents?.some((i) => i.sandboxID === id && i.tenant === tenant));
    const hasEnded = Boolean(data) || isLost || (await sandbox.hasLeftTraces());
    // The gateway says why only if the sandbox has ended unasked.
    const reason = error.message.replace(/^.*? was not found: (it is gone, or never existed)?/s, "");
    const gist = hasEnded ? "This sandbox has ended. " : "There is no such sandbox now. ";
    const why = reason ? theirs(sentence(reason)) : !hasEnded && "It has ended, or never existed.";
    patch(state, badge("idle", hasEnded ? "Ended" : "Not found"));
    patch(facts, notice("idle", gist, why), data && describe(data, true));
  });

  /** @type {[name: string, label: string, show?: (tab: Tab) => void][]} */
  const tabs = [
    ["", "Metrics", showMetrics],
    ["timeline", "Timeline", showTimeline],
    ["egress", "Egress", showEgress],
    ["events", "Events", showEvents],
    ["forks", "Forks", showForks],
    ["terminal", "Terminal"],
  ];
  const nextTurn = turns(signal);
  /** @type {string | undefined} */
  let shown;
  query.watch(signal, (params) => {
    const [current, , show] = tabs.find(([name]) => name === params.get("tab")) ?? tabs[0];
    if (current === shown) return;
    shown = current;
    patch(
      nav,
      tabs.map(([name, label]) =>
        h("a", { href: sandboxLink({ tenant, sandboxID: id }, name), "aria-current": name === current && "page" }, label),
      ),
    );
    const tab = { root: h("div"), signal: nextTurn(), sandbox, record, query };
    panel.replaceChildren(tab.root);
    [panel.hidden, terminal.hidden] = [!show, Boolean(show)];
    show?.(tab);
  });
}

/** @param {API.Sandbox} s */
function describe(s, hasEnded = false) {
  /** @type {([string, import("./dom.js").Children] | false)[]} */
  const facts = [
    Boolean(nameOf(s)) && ["Name", theirs(nameOf(s))],
    ["Region", [s.clientID, s.node && muted(" on ", theirs(s.node))]],
    ["Tenant", theirs(s.tenant)],
    ["Template", theirs(s.templateID)],
    ["Runtime", s.runtime],
    ["Size", `${plural(s.cpuCount, "CPU")}, ${mebibytes(s.memoryMB)}, ${mebibytes(s.diskSizeMB)} disk`],
    ["Started", when(s.startedAt)],
    !hasEnded && s.state === "running" && [s.lifecycle.onTimeout === "pause" ? "Pauses" : "Ends", when(s.endAt)],
    !hasEnded && s.state === "paused" && ["Deleted", s.expiresAt ? when(s.expiresAt) : "Never"],
    !hasEnded && ["Durability", s.durability ? durability(s.durability) : muted(fateWithNode(s))],
  ];
  const metadata = Object.entries(s.metadata ?? {});
  const condition = !hasEnded && s.condition && notice(s.condition === "suspended" ? "idle" : "warn", CONDITIONS[s.condition]);
  return [
    condition,
    h(
      "section",
      { class: "card facts", "aria-label": "Details" },
      h(
        "dl",
        {},
        facts.map((fact) => fact && h("div", {}, h("dt", {}, fact[0]), h("dd", {}, fact[1]))),
      ),
      metadata.length > 0 &&
        h(
          "div",
          { class: "metadata" },
          metadata.map(([key, value]) => h("span", { class: "tag" }, theirs(key), "=", theirs(value))),
        ),
    ),
  ];
}

/** @param {API.Sandbox} s one that is not durable */
function fateWithNode({ state, condition, hasPause }) {
  if (state === "paused" || condition === "suspended" || condition === "in-transit") return "Saved, and outlives its node";
  return hasPause ? "Goes back to its last saved state if its node is lost" : "Ends with its node";
}

/** @param {API.Durability} durability */
const durability = ({ standby, intervalSeconds, checkpoint, note }) => [
  `Every ${duration(intervalSeconds)}${standby ? `, to ${standby}` : ""}`,
  checkpoint && muted(" · last ", when(checkpoint.takenAt)),
  note && h("p", { class: "problem warn" }, theirs(sentence(note))),
];
