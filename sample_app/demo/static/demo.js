import { readPage, refresh } from "/static/live.js";

const notices = document.getElementById("notices");

function showProblem(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad", textContent: text });
  notices.replaceChildren(notice);
}

function showAnswer(page) {
  const error = page.querySelector("#error");
  if (error) showProblem([...error.children].map((part) => part.textContent).join(". "));
  else notices.replaceChildren(...page.getElementById("notices").children);
}

// In the background, so that flipping a switch keeps a half-filled order form.
document.getElementById("demo").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { target: form, submitter: button } = event;
  try {
    const response = await fetch(button.formAction, { method: "POST", body: new FormData(form) });
    showAnswer(await readPage(response));
    await refresh();
  } catch {
    showProblem("The demo did not answer. Is it still running?");
  }
});

setInterval(() => {
  for (const element of document.querySelectorAll("[data-until]")) {
    const seconds = Math.ceil((new Date(element.dataset.until) - Date.now()) / 1000);
    element.textContent = seconds > 0 ? `Next attempt in ${seconds} s.` : "Due now.";
  }
}, 200);
