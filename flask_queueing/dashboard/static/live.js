// Keeps the page current: fetches it again, and changes only what differs.
"use strict";

const EVERY = 2000;
const toggle = document.getElementById("live");
const catchUp = document.getElementById("catch-up");
const main = document.getElementById("content");
let paused = sessionStorage.getItem("queue-paused") === "yes";

// Unlike DOMParser, this needs no exception from a policy that requires Trusted Types.
function fetchPage(address) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", address);
    request.responseType = "document";
    request.timeout = 15000;
    request.onloadend = () => {
      resolve(request.response?.querySelector("main[data-live]") ? request.response : null);
    };
    request.send();
  });
}

// An element with an id only ever stands for the same thing, so a focused button keeps its job.
function isSame(old, fresh) {
  return old.nodeName === fresh.nodeName && old.id === fresh.id;
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("[data-still], output")) return;
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) {
    if (child.id && !ids.has(child.id)) child.remove();
  }
  let next = old.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    let match = next;
    while (match && !isSame(match, wanted)) {
      match = wanted.id || match.nodeType === Node.TEXT_NODE ? match.nextSibling : null;
    }
    if (match) {
      removeBetween(next, match);
      patch(match, wanted);
      next = match.nextSibling;
    } else {
      old.insertBefore(wanted, next);
    }
  }
  removeBetween(next, null);
}

function removeBetween(first, end) {
  while (first !== end) {
    const following = first.nextSibling;
    first.remove();
    first = following;
  }
}

function show(page, regions = document.querySelectorAll("[data-live]")) {
  document.title = page.title;
  for (const region of regions) patch(region, page.getElementById(region.id));
  document.dispatchEvent(new Event("refreshed"));
}

// Nothing may change under a question or a selection, or while a request is under way.
function isInUse() {
  return document.querySelector(":popover-open, [aria-busy]") || !getSelection().isCollapsed;
}

// Whether a row's button may be about to be pressed. A finger gives no warning of that.
function isAiming() {
  const tables = [...main.querySelectorAll(".table:has(.actions > button)")];
  const hasPointer = matchMedia("(hover)").matches;
  return tables.some((table) => !hasPointer || table.matches(":hover, :focus-within"));
}

// Pages with the same outline have the same rows and buttons, in the same places.
function outlineOf(page) {
  const parts = page.querySelectorAll("main [id], main .actions > button");
  return [...parts].map((part) => part.id || part.textContent).join();
}

function update(page) {
  const isHeld = isInUse() || (isAiming() && outlineOf(page) !== outlineOf(document));
  catchUp.hidden = !isHeld || Boolean(isInUse());
  setStatus(isHeld ? "Held" : "Live");
  show(page, isHeld ? [document.getElementById("sections")] : undefined);
}

// The icon is guarded like every page, and it costs the store nothing.
async function isSignedOut() {
  const icon = document.querySelector("link[rel=icon]").href;
  const options = { method: "HEAD", redirect: "manual", cache: "no-store" };
  const answer = await fetch(icon, options).catch(() => null);
  if (!answer) return false;
  const isLoginPage = answer.ok && answer.headers.get("Content-Type")?.includes("html");
  return answer.type === "opaqueredirect" || [401, 403].includes(answer.status) || isLoginPage;
}

function hideData() {
  setStatus("Signed out");
  catchUp.hidden = true;
  if (main.querySelector(":scope > .empty[role=alert]")) return;
  document.title = "Signed out · Queue";
  for (const part of document.querySelectorAll("#notice, .badge")) part.remove();
  main.replaceChildren(document.getElementById("signed-out").content.cloneNode(true));
}

function setStatus(status) {
  toggle.textContent = status;
  toggle.className = status.toLowerCase().replace(" ", "-");
}

async function refresh() {
  const address = main.dataset.address;
  const page = paused ? null : await fetchPage(address);
  if (page) {
    if (!paused && address === main.dataset.address) update(page);
  } else if (await isSignedOut()) {
    hideData();
  } else if (!paused) {
    setStatus("Offline");
  }
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, EVERY);
}

if (toggle) {
  toggle.hidden = false;
  setStatus(paused ? "Paused" : "Live");
  toggle.addEventListener("click", () => {
    paused = !paused;
    sessionStorage.setItem("queue-paused", paused ? "yes" : "no");
    setStatus(paused ? "Paused" : "Live");
  });
  catchUp.addEventListener("click", async () => {
    catchUp.hidden = true;
    const page = await fetchPage(main.dataset.address);
    if (!page || isInUse()) return;
    show(page);
    setStatus(paused ? "Paused" : "Live");
  });
  setTimeout(keepRefreshing, EVERY);
}
