import { refresh } from "/static/live.js";

// In the background, so that flipping a switch keeps a half-filled order form.
document.getElementById("demo").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { target: form, submitter: button } = event;
  const request = { method: "POST", body: new FormData(form), redirect: "manual" };
  const response = await fetch(button.formAction, request);
  if (response.type !== "opaqueredirect") alert(`That did not work: ${response.statusText}.`);
  await refresh();
  document.getElementById(button.id)?.focus();
});

setInterval(() => {
  for (const element of document.querySelectorAll("[data-until]")) {
    const seconds = Math.ceil((new Date(element.dataset.until) - Date.now()) / 1000);
    element.textContent = seconds > 0 ? `Next attempt in ${seconds} s.` : "Due now.";
  }
}, 200);
