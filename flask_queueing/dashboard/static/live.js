// Keeps the page current: fetches it again, and changes only what differs.
"use strict";

const EVERY = 2000;
const toggle = document.getElementById("live");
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

function show(page) {
  document.title = page.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    patch(region, page.getElementById(region.id));
  }
  document.dispatchEvent(new Event("refreshed"));
}

// Rows must not move under a question, a selection, or a pointer that is about to click.
function isInUse() {
  return document.querySelector(":popover-open, [aria-busy]") || !getSelection().isCollapsed ||
    (matchMedia("(hover)").matches && document.querySelector("td.actions > button:hover"));
}

function setStatus(status) {
  toggle.textContent = status;
  toggle.className = status.toLowerCase();
}

async function refresh() {
  if (!paused && isInUse()) {
    setStatus("Held");
  } else if (!paused && !document.hidden) {
    const address = location.href;
    const page = await fetchPage(address);
    if (!paused) setStatus(page ? "Live" : "Offline");
    if (page && !paused && !isInUse() && address === location.href) show(page);
  }
  setTimeout(refresh, EVERY);
}

if (toggle) {
  toggle.hidden = false;
  setStatus(paused ? "Paused" : "Live");
  toggle.addEventListener("click", () => {
    paused = !paused;
    sessionStorage.setItem("queue-paused", paused ? "yes" : "no");
    setStatus(paused ? "Paused" : "Live");
  });
  setTimeout(refresh, EVERY);
}
