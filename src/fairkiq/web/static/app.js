// Every page works without this file. It adds live figures, the theme switch and a few shortcuts.
"use strict";

const root = document.documentElement;
if (localStorage.fairkiqTheme) root.dataset.theme = localStorage.fairkiqTheme;

const REFRESH_MS = 2500;

// A row must not move while someone is about to press its button, or is reading from it.
function isInUse(region) {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && region.contains(selection.anchorNode);
  return selecting || region.matches(":has(:focus-visible, tbody tr:hover button)");
}

async function refresh(button) {
  try {
    const response = await fetch(location.href, {
      headers: { "X-Live": "1" },
      signal: AbortSignal.timeout(10000),
    });
    if (!response.ok || response.redirected) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const region of document.querySelectorAll("[data-live]")) {
      const successor = fresh.getElementById(region.id);
      if (!successor || isInUse(region)) continue;
      const offsets = [...region.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
      region.replaceChildren(...successor.childNodes);
      region.querySelectorAll(".scroll").forEach((box, at) => (box.scrollLeft = offsets[at] ?? 0));
    }
    delete button.dataset.stale;
  } catch {
    button.dataset.stale = "";
  }
  label(button);
}

function label(button) {
  const isOn = button.ariaPressed === "true";
  button.textContent = !isOn ? "Paused" : "stale" in button.dataset ? "Offline" : "Live";
}

async function keepLive(button) {
  button.hidden = false;
  button.addEventListener("click", () => {
    button.ariaPressed = String(button.ariaPressed !== "true");
    label(button);
  });
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (button.ariaPressed === "true" && !document.hidden) await refresh(button);
  }
}

addEventListener("DOMContentLoaded", () => {
  const theme = document.getElementById("theme");
  theme.hidden = false;
  theme.addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
    root.dataset.theme = localStorage.fairkiqTheme = next;
  });

  if (document.querySelector("[data-live]")) keepLive(document.getElementById("live"));

  const tickAll = document.getElementById("tick-all");
  tickAll?.removeAttribute("hidden");
  tickAll?.addEventListener("change", () => {
    for (const box of document.querySelectorAll("[name=pick]")) box.checked = tickAll.checked;
  });

  // So that Back leads to this question, and not to a new one about other jobs.
  const question = document.getElementById("question");
  if (question) {
    const address = new URL(location);
    address.searchParams.set("once", question.value);
    history.replaceState(null, "", address);
  }

  // The server searches for a moment at a time.
  const goOn = document.getElementById("go-on");
  if (goOn) location.replace(goOn.href);
});

// As in "3 jobs of acme (2), globex (1)".
function describe(ticked) {
  const owners = [...Map.groupBy(ticked, (box) => box.dataset.owner)];
  const whose = owners.map(([name, own]) => (owners.length > 1 ? `${name} (${own.length})` : name));
  return `${ticked.length} job${ticked.length > 1 ? "s" : ""} of ${whose.join(", ")}`;
}

addEventListener("submit", (event) => {
  let question = event.submitter?.dataset.confirm;
  if (question && event.target.id === "ticked") {
    const ticked = document.querySelectorAll("[name=pick]:checked");
    question = ticked.length && question.replace("{ticked}", () => describe(ticked));
  }
  if (question && !confirm(question)) event.preventDefault();
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input")) {
    event.preventDefault();
    search.focus();
  }
});
