// Keeps each element marked data-live up to date, by asking for the same page again.

const served = new Map();

export async function readPage(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function rowsOf(element) {
  return [...element.querySelectorAll("[data-row]")].map((row) => row.dataset.row).join();
}

// If rows moved now, a click or a key press could land on another order than the one meant.
function wouldMoveUnderTheUser(element, fresh) {
  const isInUse = element.querySelector("[data-row]:is(:hover, :focus-within)");
  return isInUse && rowsOf(element) !== rowsOf(fresh);
}

export async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  const page = await readPage(response);
  for (const element of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(element.id);
    if (!fresh || wouldMoveUnderTheUser(element, fresh)) continue;
    element.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
    // Left alone unless it changed, so that focus and selection survive.
    if (fresh.innerHTML !== (served.get(element.id) ?? element.innerHTML)) {
      served.set(element.id, fresh.innerHTML);
      const focused = element.contains(document.activeElement) && document.activeElement.id;
      element.replaceChildren(...fresh.childNodes);
      if (focused) document.getElementById(focused)?.focus();
    }
  }
}

async function poll() {
  if (!document.querySelector("[data-live]")) return;
  if (!document.hidden) await refresh().catch(console.warn);
  setTimeout(poll, 700);
}

setTimeout(poll, 300);
