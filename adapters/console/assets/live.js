"use strict";
// Fetches the page again and changes only what differs, so that focus, typing and open folds stay.

const EVERY = 2000;
const light = document.getElementById("live");
let isPaused = false;

function update(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.matches("input, select, textarea")) return;
  const isTheirs = (name) => name === "open";
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !isTheirs(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value && !isTheirs(name)) shown.setAttribute(name, value);
  }
  updateChildren(shown, fresh);
}

// A node with a key is never reused for another, so no button or typed answer passes to a different task.
function keyOf(node) {
  return node.nodeName + " " + (node.dataset?.key ?? "");
}

function updateChildren(shown, fresh) {
  const spare = new Map();
  for (const node of shown.childNodes) {
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const match = spare.get(keyOf(node))?.shift();
    if (match) update(match, node);
    return match ?? node;
  });
  for (const nodes of spare.values()) for (const node of nodes) node.remove();
  wanted.forEach((node, place) => {
    // An element that is moved loses its caret and scrolling, so what stands in its way moves instead.
    if (node.parentNode === shown && node.nodeType === Node.ELEMENT_NODE) {
      while (shown.childNodes[place] !== node) shown.childNodes[place].remove();
    } else if (shown.childNodes[place] !== node) {
      shown.insertBefore(node, shown.childNodes[place] ?? null);
    }
  });
}

function show(state) {
  light.dataset.state = light.textContent = state;
}

async function refresh() {
  const answer = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(20000) });
  if (answer.redirected) return location.assign(answer.url);
  if (!answer.ok) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (isPaused) return;
  const focused = document.activeElement;
  for (const id of ["sections", "content"]) updateChildren(document.getElementById(id), fresh.getElementById(id));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  show("Live");
}

async function stayLive() {
  const began = performance.now();
  if (!document.hidden && !isPaused) await refresh().catch(() => show("Out of date"));
  // A page that is dear to make is asked for less often.
  setTimeout(stayLive, Math.max(EVERY, 5 * (performance.now() - began)));
}

if (light) {
  light.addEventListener("click", () => show((isPaused = !isPaused) ? "Paused" : "Live"));
  setTimeout(stayLive, EVERY);
}

const here = new URL(location.href);
if (here.searchParams.has("done")) {
  here.searchParams.delete("done");
  history.replaceState(null, "", here);
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.getElementById("sign-out")?.addEventListener("click", async () => {
  await fetch("/v1/session", { method: "DELETE" });
  location.assign("/console/sign-in");
});
