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
const TAG_LENGTH = 80;
const STORED_LIST = "skerry.list";

/** The list as the reader last had it, with its search and its page. */
export const listLink = () => sessionStorage.getItem(STORED_LIST) ?? link(["sandboxes"]);

/** @param {API.Sandbox} sandbox */
export function stateBadge({ state, condition }) {
  if (condition === "unreachable") return badge("bad", "Unreachable");
  if (condition === "in-transit") return badge("warn", "In transit");
  if (condition === "suspended") return badge("idle", "Suspended");
  return state === "running" ? badge("good", "Running") : badge("idle", "Paused");
}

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
    search: h("input", { type: "search", placeholder, "aria-label": "Search", spellcheck: "false" }),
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
  // The pager comes before the rows, and stays while a page loads, so that the keyboard has it at hand.
  const [pages, results] = [h("nav", { class: "pager", "aria-label": "Pages" }), h("div")];
  root.append(h("h1", {}, "Sandboxes"), form, h("section", { class: "card" }, pages, results));
  pages.addEventListener("click", ({ target }) => target instanceof HTMLAnchorElement && target.href && scrollTo(0, 0));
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
    sessionStorage.setItem(STORED_LIST, link(["sandboxes"], Object.fromEntries(params)));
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
          page.sandboxes.length > 0
            ? list(page.sandboxes, isOperator, chosen.search)
            : nothing(page, chosen, starts, overview.value.tenant),
        ]);
        patch(pages, pager(live.data, chosen, starts));
        patch(results, shown);
      },
    );
  });
}

/**
 * @param {API.SandboxPage} page
 * @param {Record<string, string>} chosen
 * @param {string[]} starts
 * @param {string | undefined} ownTenant
 */
function nothing(page, chosen, starts, ownTenant) {
  if (page.missingRegions) return empty("Nothing to show", "The list is filled in as soon as the regions answer.");
  if (starts.length > 0) return empty("This page is empty now", "Its sandboxes have ended.");
  if (Object.values(chosen).some(Boolean))
    return empty(
      "No sandbox matches",
      h("a", { href: link(["sandboxes"]) }, "Clear the filters"),
      endedLink(chosen.search, ownTenant ?? chosen.tenant),
    );
  return empty("No sandboxes yet", "Start one with ", h("code", {}, "skerry sandbox create"), " or an SDK, and it appears here.");
}

/**
 * No list has the sandboxes that have ended, but their pages can be opened by ID.
 * @param {string} search is an ID, which the operator may put a tenant before
 * @param {string} knownTenant
 */
function endedLink(search, knownTenant) {
  const [, named, sandboxID] = search.match(/^(?:(\S+)\s+)?([a-z0-9]{16,})$/) ?? [];
  const tenant = knownTenant || named || "default";
  const label = ["look for the timeline of an ended sandbox with this ID in tenant ", theirs(tenant)];
  return sandboxID && [", or ", h("a", { href: sandboxLink({ tenant, sandboxID }, "timeline") }, label)];
}

/**
 * @param {API.Sandbox[]} sandboxes
 * @param {boolean} withTenants
 * @param {string} search
 */
const list = (sandboxes, withTenants, search) =>
  table(sandboxes, (s) => s.sandboxID, [
    ["Sandbox", (s) => h("a", { class: "id", href: sandboxLink(s) }, s.sandboxID)],
    sandboxes.some(nameOf) && ["Name", (s) => theirs(nameOf(s))],
    ["State", stateBadge],
    ["Region", (s) => [s.clientID, s.durability && muted(s.durability.standby ? ` → ${s.durability.standby}` : " · durable")]],
    withTenants && ["Tenant", (s) => h("a", { class: "plain", href: link(["sandboxes"], { tenant: s.tenant }) }, theirs(s.tenant))],
    ["Template", (s) => theirs(s.templateID)],
    ["Metadata", (s) => tags(s.metadata ?? {}, search), search ? "tags wrap" : "tags"],
    ["Started", (s) => when(s.startedAt), "number"],
  ]);

/**
 * Shows every pair that the search has matched, and then others while there is room.
 * @param {Record<string, string>} metadata
 * @param {string} search
 */
function tags(metadata, search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const pairs = Object.entries(metadata).map(([key, value]) => ({ key, value, text: `${key}=${value}`.toLowerCase() }));
  const matching = pairs.filter(({ text }) => words.some((word) => text.includes(word)));
  const others = pairs.filter((pair) => !matching.includes(pair) && !pair.key.startsWith("skerry."));
  const shown = [...matching, ...others.slice(0, Math.max(0, MAX_TAGS - matching.length))];
  const hidden = matching.length + others.length - shown.length;
  const tag = (/** @type {(typeof pairs)[0]} */ pair) =>
    h(
      "span",
      { class: matching.includes(pair) ? "tag found" : "tag" },
      theirs(excerpt(pair.key, words)),
      "=",
      theirs(excerpt(pair.value, words)),
    );
  return [...shown.map(tag), hidden > 0 && muted(`+${hidden}`)];
}

/**
 * Cuts long text down to the part with the first of the words, and marks the cuts.
 * @param {string} text
 * @param {string[]} words
 */
function excerpt(text, words) {
  if (text.length <= TAG_LENGTH) return text;
  const found = words.map((word) => text.toLowerCase().indexOf(word)).find((at) => at >= 0) ?? 0;
  const start = Math.max(0, found - TAG_LENGTH / 4);
  const end = start + TAG_LENGTH;
  return `${start > 0 ? "…" : ""}${text.slice(start, end)}${end < text.length ? "…" : ""}`;
}

/**
 * @param {API.SandboxPage | undefined} page
 * @param {Record<string, string>} chosen
 * @param {string[]} starts
 */
function pager(page, chosen, starts) {
  /** @type {(label: string, to: string[] | false) => HTMLElement} */
  const step = (label, to) => {
    const href = to && link(["sandboxes"], { ...chosen, pages: to.join(".") });
    // Without a tabindex, a link loses the focus with its href.
    return h("a", { class: "button", href, tabindex: to ? 0 : -1, "aria-disabled": !to && "true" }, label);
  };
  if (starts.length === 0 && !page?.nextToken) {
    const listed = page?.sandboxes.length ?? 0;
    return listed > 0 && muted(page?.missingRegions && "At least ", plural(listed, "sandbox", "sandboxes"));
  }
  return [
    muted(`Page ${starts.length + 1}`),
    step("Newer", starts.length > 0 && starts.slice(0, -1)),
    step("Older", page?.nextToken ? [...starts, page.nextToken] : false),
  ];
}
