// Refreshes a page in place. Every page works without this.
"use strict";

const main = document.getElementById("main");
const live = document.getElementById("live");
const outage = document.getElementById("outage");
const RETRY_MS = 3000;
const TIMEOUT_MS = 20000;
const AIMING_MS = 2000;
let timer;
let pointerMovedAt = -Infinity;
let isFetching = false;

// ---- Changing a page into its newer self ----

/** Rows and forms have keys. Other nodes are paired with the next of their sort. */
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return `${node.nodeName} ${node.dataset.key ?? node.getAttribute("name") ?? ""}`;
}

function hasSelectedText(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

/** Whether removing it would take away the reader's focus, selected text or ticked rows. */
function isInUse(node) {
  if (hasSelectedText(node) || node.contains(document.activeElement)) return true;
  if (node.nodeType !== Node.ELEMENT_NODE) return false;
  const isTicked = (within) => within.querySelector("td input:checked") !== null;
  return isTicked(node) || (node.getAttribute("id") === "selected" && isTicked(main));
}

function copyAttributes(old, fresh) {
  const isReadersOwn = (name) => name === "open";
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !isReadersOwn(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue === fresh.nodeValue) return;
    if (hasSelectedText(old)) old.parentElement.classList.add("outdated");
    else old.nodeValue = fresh.nodeValue;
    return;
  }
  copyAttributes(old, fresh);

  const unpaired = new Map();
  for (const child of old.childNodes) {
    const key = keyOf(child);
    if (!unpaired.has(key)) unpaired.set(key, []);
    unpaired.get(key).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [unpaired.get(keyOf(child))?.shift(), child]);
  const leftOver = new Set([...unpaired.values()].flat());
  for (const child of leftOver) {
    if (isInUse(child)) child.classList?.add("outdated");
    else child.remove();
  }

  // A node that is moved loses its focus, so the others are moved around it.
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) update(kept, child);
    const node = kept ?? child;
    while (kept && next !== kept && leftOver.has(next)) next = next.nextSibling;
    if (node === next || (kept && isInUse(kept))) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

// ---- When to ask ----

function showOutage(text) {
  outage.hidden = !text;
  if (outage.textContent !== text) outage.textContent = text;
  main.classList.toggle("stale", Boolean(text));
}

/** Rows must not move while the pointer is on its way to one of their buttons. */
function isAiming() {
  const hasJustMoved = performance.now() - pointerMovedAt < AIMING_MS;
  return hasJustMoved && main.querySelector(":is(tr, li, .toolbar):hover button") !== null;
}

function plan(delay = main.dataset.refresh) {
  clearTimeout(timer);
  live.hidden = !delay;
  const isWanted = live.getAttribute("aria-pressed") === "true" && !document.hidden;
  if (delay && isWanted) timer = setTimeout(refresh, Number(delay));
}

async function refresh() {
  if (isFetching) return;
  isFetching = true;
  try {
    // An address with a password in it cannot be fetched.
    const response = await fetch(location.origin + location.pathname + location.search, {
      headers: { "X-Outbox-Refresh": "1" },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("main#main");
    if (!fresh) throw new Error(`it answered ${response.status}`);
    if (response.status >= 500 && !main.querySelector(".problem")) {
      const cause = fresh.querySelector(".problem p").textContent;
      showOutage(`The store is not answering, so this page is out of date. ${cause}`);
      return plan(RETRY_MS);
    }
    showOutage("");
    if (isAiming()) return plan(AIMING_MS);
    update(main, fresh);
    updateSelectAll();
    document.title = page.title;
    plan();
  } catch (error) {
    showOutage(`The dashboard cannot be reached, so this page is out of date (${error.message}).`);
    plan(RETRY_MS);
  } finally {
    isFetching = false;
  }
}

function resume() {
  plan(main.dataset.refresh && 1);
}

live.addEventListener("click", () => {
  live.setAttribute("aria-pressed", String(live.getAttribute("aria-pressed") !== "true"));
  resume();
});
document.addEventListener("visibilitychange", resume);
main.addEventListener("pointermove", () => (pointerMovedAt = performance.now()));

// ---- The keyboard, and ticking every row ----

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("search").focus();
  }
  // It would press the first button of the selection.
  if (event.key === "Enter" && event.target.type === "checkbox") event.preventDefault();
});

const rowBoxes = () => [...main.querySelectorAll("td input[type=checkbox]")];

function updateSelectAll() {
  const all = main.querySelector("[data-select-all]");
  if (!all) return;
  all.checked = rowBoxes().every((box) => box.checked);
  all.indeterminate = !all.checked && rowBoxes().some((box) => box.checked);
}

main.addEventListener("change", ({ target }) => {
  if (target.matches("[data-select-all]")) {
    for (const box of rowBoxes()) box.checked = target.checked;
  }
  updateSelectAll();
});

document.documentElement.classList.add("scripted");
document.querySelector(".site [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
plan();
