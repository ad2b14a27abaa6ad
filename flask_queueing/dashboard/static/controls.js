// The keyboard, questions, the charts' read-outs, and long searches. Every page works without them.
"use strict";

document.addEventListener("keydown", (event) => {
  if (document.querySelector(".ask:popover-open")) return keepFocusInQuestion(event);
  const typing = event.target.matches("input, select");
  if (event.key === "/" && !typing && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("search").select();
  }
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && !event.altKey && event.target.matches(".plot svg")) {
    event.preventDefault();
    const columns = [...event.target.querySelectorAll("g")];
    const at = columns.indexOf(chosen);
    choose(columns.at(at < 0 ? -1 : (at + step) % columns.length));
  }
});

function keepFocusInQuestion(event) {
  if (event.key !== "Tab") return;
  event.preventDefault();
  const [back, yes] = document.querySelectorAll(".ask:popover-open button");
  (document.activeElement === back ? yes : back).focus();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("main button");
  if (!button) return;
  // The second half of a double click may land on the next page, where another row has moved up.
  if (event.detail > 1) return event.preventDefault();
  const question = button.popoverTargetElement;
  if (question && !question.contains(button)) {
    event.preventDefault();
    question.showPopover();
    question.querySelector("button").focus();
  }
});

// One action at a time. The mark goes again in case the user stops the request, or comes back.
document.addEventListener("submit", (event) => {
  if (event.target.id !== "act") return;
  if (document.body.hasAttribute("aria-busy")) return event.preventDefault();
  document.body.setAttribute("aria-busy", "true");
  setTimeout(() => document.body.removeAttribute("aria-busy"), 15000);
});
addEventListener("pageshow", (event) => event.persisted && document.body.removeAttribute("aria-busy"));

let chosen = null;

function choose(column) {
  const readout = (of) => of.closest(".chart").querySelector("output");
  if (chosen?.isConnected) {
    chosen.classList.remove("chosen");
    readout(chosen).value = "";
  }
  chosen = column?.isConnected ? column : null;
  if (chosen) {
    chosen.classList.add("chosen");
    readout(chosen).value = chosen.dataset.caption;
  }
}

document.addEventListener("pointerover", (event) => choose(event.target.closest("[data-caption]")));
document.addEventListener("focusout", () => choose(null));
document.addEventListener("refreshed", () => chosen?.classList.add("chosen"));

// Each request searches a bounded number of jobs. This goes on to the next match, or to the end.
document.addEventListener("click", async (event) => {
  if (event.target.id !== "further" || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (document.body.hasAttribute("aria-busy")) return;
  document.body.setAttribute("aria-busy", "true");
  let further = event.target;
  while (further) {
    const address = further.href;
    const page = await fetchPage(address);
    if (!page) return location.assign(address);
    history.replaceState(null, "", address);
    show(page);
    further = document.querySelector("[data-job]") ? null : document.getElementById("further");
  }
  document.body.removeAttribute("aria-busy");
});

// A reload or a bookmark should not report the last action again.
const tidy = new URL(location.href);
for (const name of ["did", "n", "left"]) tidy.searchParams.delete(name);
history.replaceState(null, "", tidy);
