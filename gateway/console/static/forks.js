// The tree of forks that a sandbox is part of.

import * as api from "./api.js";
import { h, patch } from "./dom.js";
import { follow } from "./live.js";
import { sandboxLink } from "./route.js";
import { missingNotice, stateBadge } from "./sandboxes.js";
import { badge, empty, loaded, muted, notice, when } from "./widgets.js";

const MAX_RELATIVES = 500;

/** @param {import("./sandbox.js").Tab} tab */
export function showForks({ root, signal, sandbox, record }) {
  root.className = "card";
  let isFollowing = false;
  record.watch(signal, ({ data, error }) => {
    if (isFollowing) return;
    if (!data && !error)
      return patch(
        root,
        loaded({}, () => null),
      );
    isFollowing = true;
    // One that has ended may still be the founder of others.
    const query = { tenant: sandbox.tenant, founder: data?.ancestors?.[0] ?? sandbox.id, limit: MAX_RELATIVES };
    follow(
      signal,
      () => api.sandboxes(query),
      (live) =>
        patch(
          root,
          loaded(live, (page) => tree(page, query.founder, sandbox.id)),
        ),
    );
  });
}

/**
 * @param {API.SandboxPage} page
 * @param {string} founder
 * @param {string} current
 */
function tree(page, founder, current) {
  const living = new Map(page.sandboxes.map((s) => [s.sandboxID, s]));
  // Those that have ended are known only as others' ancestors. A long line skips from its
  // founder to its latest, so the founder is the parent only of those that have no other.
  /** @type {Map<string, string>} */
  const parents = new Map();
  for (const s of page.sandboxes.toReversed()) {
    const line = [...(s.ancestors ?? []), s.sandboxID];
    line.slice(1).forEach((id, i) => {
      if (i > 0 || !parents.has(id)) parents.set(id, line[i]);
    });
  }
  if (parents.size === 0) {
    return [
      missingNotice(page),
      empty("No forks", "Copies made with ", h("code", {}, "skerry sandbox fork"), " or an SDK appear here, under their parent."),
    ];
  }
  const isWhole = !page.nextToken && !page.missingRegions;

  /** @type {(id: string) => HTMLElement} */
  const branch = (id) => {
    const s = living.get(id);
    const children = [...parents].filter(([, parent]) => parent === id).map(([child]) => branch(child));
    const label = s
      ? [h("a", { class: "id", href: sandboxLink(s, "forks") }, id), stateBadge(s), muted(`${s.clientID} · `, when(s.startedAt))]
      : [h("span", { class: "id muted" }, id), badge("idle", isWhole ? "Ended" : "Not listed")];
    return h(
      "li",
      { "data-key": id },
      h("div", { "aria-current": id === current && "true" }, label),
      children.length > 0 && h("ul", {}, children),
    );
  };
  return [
    missingNotice(page),
    page.nextToken && notice("idle", `Only the newest ${MAX_RELATIVES} are shown.`),
    h("ul", { class: "tree" }, branch(founder)),
  ];
}
