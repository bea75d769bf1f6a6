// Every page works without this. It keeps the parts marked data-live up to date, and asks before a cancel.
"use strict";

const EVERY_MILLISECONDS = 2000;
const shown = new Map();
let isPressing = false;

const liveParts = () => [...document.querySelectorAll("[data-live]")];

function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  const isFilledIn = [...part.querySelectorAll("input")].some(
    (input) => input.matches(":focus") || input.value !== input.defaultValue,
  );
  return isPressing || isSelected || isFilledIn;
}

function replace(part, fresh) {
  const markup = fresh.outerHTML;
  if (markup === shown.get(part.id) || isInUse(part)) return;
  shown.set(part.id, markup);
  for (const details of part.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
  }
  const focused = controls(part).indexOf(document.activeElement);
  const was = document.activeElement.outerHTML;
  part.replaceWith(fresh);
  const successor = controls(fresh)[focused];
  if (successor?.outerHTML === was) successor.focus({ preventScroll: true });
}

function controls(part) {
  return [...part.querySelectorAll("a, button, summary")];
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of liveParts()) replace(part, page.getElementById(part.id));
}

async function keepFresh() {
  if (!liveParts().length) return;
  if (!document.hidden) {
    const isFresh = await refresh().then(() => true, () => false);
    document.getElementById("stale").hidden = isFresh;
  }
  setTimeout(keepFresh, EVERY_MILLISECONDS);
}

// A button that is replaced between press and release gets no click.
for (const kind of ["pointerdown", "pointerup", "pointermove", "pointercancel"]) {
  addEventListener(kind, (event) => (isPressing = event.buttons > 0));
}

addEventListener("submit", (event) => {
  const { confirm: question, busy } = event.submitter?.dataset ?? {};
  if (question && !confirm(question)) event.preventDefault();
  else if (busy) event.submitter.textContent = busy;
});

addEventListener("change", (event) => {
  if (event.target.matches("[data-submit]")) event.target.form.requestSubmit();
});

document.querySelector("[data-back]")?.addEventListener("click", (event) => {
  if (!document.referrer.startsWith(`${location.origin}/`) || history.length < 2) return;
  event.preventDefault();
  history.back();
});

for (const part of liveParts()) shown.set(part.id, part.outerHTML);
setTimeout(keepFresh, EVERY_MILLISECONDS);
