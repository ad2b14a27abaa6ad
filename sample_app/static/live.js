// Keeps each element marked data-live up to date, by asking for the same page again.

const served = new Map();

export async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const element of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(element.id);
    if (!fresh) continue;
    element.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
    // Left alone unless it changed, so that focus and selection survive.
    if (fresh.innerHTML !== (served.get(element.id) ?? element.innerHTML)) {
      served.set(element.id, fresh.innerHTML);
      element.replaceChildren(...fresh.childNodes);
    }
  }
}

async function poll() {
  if (!document.querySelector("[data-live]")) return;
  if (!document.hidden) await refresh().catch(console.warn);
  setTimeout(poll, 700);
}

setTimeout(poll, 300);
