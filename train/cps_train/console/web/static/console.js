// Keeps a page current by fetching it again and swapping the parts marked data-live. All else works without it.
"use strict";

const PAUSE = 2000;
const PATIENCE = 10000;

document.cookie = `cps-zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/; max-age=31536000; samesite=lax`;

const drawn = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

// A list that moved under a pressed finger would take the click to another incident.
let pressed = false;
addEventListener("pointerdown", () => (pressed = true));
for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(name, () => (pressed = false));

function swap(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const inputs = [...part.querySelectorAll("input[id]:enabled")];
  part.replaceChildren(...fresh.childNodes);
  for (const old of inputs) {
    const input = document.getElementById(old.id);
    if (input && !input.disabled) Object.assign(input, { value: old.value, checked: old.checked });
  }
  if (focused) {
    const twin = (each) => (focused.id ? each.id === focused.id : each.href && each.href === focused.href);
    [...part.querySelectorAll("a, button, input, pre")].find(twin)?.focus({ preventScroll: true });
  }
}

const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

function draw(page) {
  document.title = page.title;
  for (const [id, html] of drawn) {
    const fresh = page.getElementById(id);
    if (fresh && fresh.innerHTML !== html && !(pressed && id !== "alarms")) {
      drawn.set(id, fresh.innerHTML);
      swap(document.getElementById(id), fresh);
    }
  }
}

// A page that was fetched before an answer was saved must not be drawn after it.
let answers = 0;

async function refresh() {
  const before = answers;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
  if (response.redirected || response.status === 404) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = await parse(response);
  if (answers === before) draw(page);
}

async function keepCurrent() {
  const lost = await refresh().then(() => false, () => true);
  document.getElementById("stale").hidden = !lost;
  document.body.classList.toggle("stale", lost);
  if (lost) document.title = "CONSOLE LOST · cps-detect";
  setTimeout(keepCurrent, PAUSE);
}

if (drawn.size) keepCurrent();

// An answer is sent without leaving the page, which keeps its place and whatever else has been typed.
async function answer(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const response = await fetch(form.getAttribute("action"), { method: "POST", body, signal: AbortSignal.timeout(PATIENCE) });
  const page = await parse(response);
  if (!response.ok) return page.getElementById("cause").textContent;
  if (new URL(response.url).pathname === "/login") return "Sign in again first.";
  answers += 1;
  form.reset();
  // What grows above the answer must not move it on the screen.
  const place = form.closest("section[id]")?.id;
  const top = () => document.getElementById(place)?.getBoundingClientRect().top ?? 0;
  const before = top();
  draw(page);
  if (scrollY) scrollBy(0, top() - before);
}

const sending = new Set();

addEventListener("submit", async (event) => {
  const form = event.target;
  if (!("answer" in form.dataset)) return;
  event.preventDefault();
  if (sending.has(form)) return;
  sending.add(form);
  const cause = await answer(form, event.submitter).catch(() => "The console did not answer.");
  sending.delete(form);
  Object.assign(document.getElementById("refused"), { hidden: !cause, textContent: cause ? `That was not saved. ${cause}` : "" });
});

// The second tap of a double tap would land on whatever has taken the button's place, such as Undo.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("[data-answer] button") && event.preventDefault());

addEventListener("click", async ({ target }) => {
  if (!target.dataset?.copy) return;
  const text = document.getElementById(target.dataset.copy);
  getSelection().selectAllChildren(text);
  // Over plain HTTP a page has no clipboard, and the selection is the next best thing.
  const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
  target.textContent = copied ? "Copied" : "Selected";
});
