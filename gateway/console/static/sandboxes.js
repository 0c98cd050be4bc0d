// The list of sandboxes. Its filters and its page are in the URL.

import * as api from "./api.js";
import { h, patch } from "./dom.js";
import { plural } from "./format.js";
import { follow, turns } from "./live.js";
import { link, sandboxLink } from "./route.js";
import { badge, empty, loaded, muted, notice, optionsOf, select, table, theirs, when } from "./widgets.js";

const PAGE_SIZE = 50;
const TYPING_MS = 250;
const MAX_TAGS = 3;

/** @param {API.Sandbox} sandbox */
export const stateBadge = ({ state }) => (state === "running" ? badge("good", "Running") : badge("idle", "Paused"));

/** @param {API.Sandbox} sandbox */
export const nameOf = ({ metadata }) => metadata?.["skerry.name"] ?? "";

/** @param {API.SandboxPage} page */
export const missingNotice = ({ missingRegions }) =>
  missingRegions && notice("warn", `Sandboxes in ${missingRegions.join(", ")} may be missing: not all of them can be listed now.`);

/** @param {import("./route.js").View} view */
export function showSandboxes({ root, signal, query, overview }) {
  const isOperator = !overview.value.tenant;
  const placeholder = `Search by ID, name, ${isOperator ? "tenant, " : ""}template or metadata`;
  const filters = {
    search: h("input", { type: "search", placeholder, "aria-label": "Search", maxlength: 64, spellcheck: "false" }),
    region: select("Region", []),
    state: select("State", [
      ["", "Any state"],
      ["running", "Running"],
      ["paused", "Paused"],
    ]),
    durable: select("Durability", [
      ["", "Durable or not"],
      ["true", "Durable"],
    ]),
  };
  const form = h("form", { class: "filters", role: "search" }, Object.values(filters));
  const results = h("section", { class: "card" });
  root.append(h("h1", {}, "Sandboxes"), form, results);
  overview.watch(signal, ({ regions }) => {
    patch(filters.region, optionsOf([["", "All regions"], ...regions.map(({ name }) => /** @type {[string, string]} */ ([name, name]))]));
  });

  let typing = 0;
  const apply = () => {
    const values = Object.fromEntries(Object.entries(filters).map(([name, field]) => [name, field.value.trim()]));
    if (!signal.aborted) location.replace(link(["sandboxes"], { ...values, tenant: query.value.get("tenant") }));
  };
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(apply, TYPING_MS);
  });

  const nextTurn = turns(signal);
  query.watch(signal, (params) => {
    const chosen = Object.fromEntries([...Object.keys(filters), "tenant"].map((name) => [name, params.get(name) ?? ""]));
    for (const [name, field] of Object.entries(filters)) {
      if (field.value.trim() !== chosen[name]) field.value = chosen[name];
    }
    // Where each page up to this one begins.
    const starts = params.get("pages")?.split(".") ?? [];
    follow(
      nextTurn(),
      () => api.sandboxes({ ...chosen, limit: PAGE_SIZE, nextToken: starts.at(-1) }),
      (live) => {
        const shown = loaded(live, (page) => [
          chosen.tenant &&
            notice(
              "idle",
              "Only tenant ",
              theirs(chosen.tenant),
              ". ",
              h("a", { href: link(["sandboxes"], { ...chosen, tenant: "" }) }, "Show all"),
            ),
          missingNotice(page),
          page.sandboxes.length > 0 ? list(page.sandboxes, isOperator) : nothing(page, chosen, starts),
          pager(page, chosen, starts),
        ]);
        patch(results, shown);
      },
    );
  });
}

/**
 * @param {API.SandboxPage} page
 * @param {Record<string, string>} chosen
 * @param {string[]} starts
 */
function nothing(page, chosen, starts) {
  if (page.missingRegions) return empty("Nothing to show", "The list is filled in as soon as the regions answer.");
  if (starts.length > 0) return empty("This page is empty now", "Its sandboxes have ended.");
  if (Object.values(chosen).some(Boolean)) return empty("No sandbox matches", h("a", { href: link(["sandboxes"]) }, "Clear the filters"));
  return empty("No sandboxes yet", "Start one with ", h("code", {}, "skerry sandbox create"), " or an SDK, and it appears here.");
}

/**
 * @param {API.Sandbox[]} sandboxes
 * @param {boolean} withTenants
 */
const list = (sandboxes, withTenants) =>
  table(sandboxes, (s) => s.sandboxID, [
    ["Sandbox", (s) => h("a", { class: "id", href: sandboxLink(s) }, s.sandboxID)],
    sandboxes.some(nameOf) && ["Name", (s) => theirs(nameOf(s))],
    ["State", stateBadge],
    ["Region", (s) => [s.clientID, s.durability && muted(s.durability.standby ? ` → ${s.durability.standby}` : " · durable")]],
    withTenants && ["Tenant", (s) => h("a", { class: "plain", href: link(["sandboxes"], { tenant: s.tenant }) }, theirs(s.tenant))],
    ["Template", (s) => theirs(s.templateID)],
    ["Metadata", (s) => tags(Object.entries(s.metadata ?? {}).filter(([key]) => !key.startsWith("skerry."))), "tags"],
    ["Started", (s) => when(s.startedAt), "number"],
  ]);

/** @param {[string, string][]} entries */
const tags = (entries) => [
  ...entries
    .slice(0, MAX_TAGS)
    .map(([key, value]) => h("span", { class: "tag" }, theirs(key.slice(0, 80)), "=", theirs(value.slice(0, 80)))),
  entries.length > MAX_TAGS && muted(`+${entries.length - MAX_TAGS}`),
];

/**
 * @param {API.SandboxPage} page
 * @param {Record<string, string>} chosen
 * @param {string[]} starts
 */
function pager({ sandboxes, nextToken }, chosen, starts) {
  /** @type {(label: string, to: string[] | false) => HTMLElement} */
  const step = (label, to) =>
    h("a", { class: "button", href: to && link(["sandboxes"], { ...chosen, pages: to.join(".") }), "aria-disabled": !to && "true" }, label);
  const isPaged = starts.length > 0 || Boolean(nextToken);
  return (
    (isPaged || sandboxes.length > 0) &&
    h(
      "nav",
      { class: "pager", "aria-label": "Pages" },
      muted(isPaged ? `Page ${starts.length + 1}` : plural(sandboxes.length, "sandbox", "sandboxes")),
      isPaged && [step("Newer", starts.length > 0 && starts.slice(0, -1)), step("Older", nextToken ? [...starts, nextToken] : false)],
    )
  );
}
