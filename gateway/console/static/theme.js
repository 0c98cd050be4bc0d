// Light or dark follows the system, until the reader chooses.

import { h, svg } from "./dom.js";

const STORED_THEME = "skerry.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(STORED_THEME) ?? "";
}

export function themeButton() {
  const icon = svg(
    "svg",
    { viewBox: "0 0 16 16", width: 16, height: 16, "aria-hidden": "true" },
    svg("circle", { cx: 8, cy: 8, r: 6.25, fill: "none", stroke: "currentColor", "stroke-width": 1.5 }),
    svg("path", { d: "M8 2a6 6 0 0 1 0 12z", fill: "currentColor" }),
  );
  const button = h("button", { class: "quiet icon", "aria-label": "Switch between light and dark", title: "Light or dark" }, icon);
  button.addEventListener("click", () => {
    if (localStorage.getItem(STORED_THEME)) localStorage.removeItem(STORED_THEME);
    else localStorage.setItem(STORED_THEME, matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");
    applyTheme();
  });
  return button;
}
