// Sends a form once. One with `data-in-place` is sent without leaving the page, so a failure loses nothing.
import { updateCard } from "./cards.js";
import { forgetDraft, saveDraft } from "./drafts.js";
import { fetchPage } from "./fetching.js";
import { patch } from "./patch.js";

// The second click of a double-click is meant for the button that the first one pressed, whatever is there now.
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail > 1 && button?.type === "submit" && button.name !== "add") event.preventDefault();
});

// Text is typed in a textarea so that pasted lines survive. Enter acts as in any other field, and Shift+Enter breaks a line.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.matches("textarea.line")) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

document.addEventListener("change", (event) => {
  if (event.target.id !== "select-page") return;
  for (const box of document.querySelectorAll('#listed [name="id"]')) box.checked = event.target.checked;
});

// A confirmation is of one outcome, so choosing the other takes it back.
document.addEventListener("change", (event) => {
  if (event.target.name === "outcome") event.target.form.elements.confirmed.checked = false;
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const card = form.closest("[data-card]");
  if (form.ariaBusy || (card && card.dataset.state !== "open")) return event.preventDefault();
  form.ariaBusy = "true";
  if (form.getAttribute("action").endsWith("/logout")) sessionStorage.clear();
  if (!form.hasAttribute("data-in-place")) return void setTimeout(() => (form.ariaBusy = null), 5000);
  event.preventDefault();
  send(form, card, event.submitter).finally(() => (form.ariaBusy = null));
});

async function send(form, card, button) {
  const body = new URLSearchParams(new FormData(form, button));
  let page;
  try {
    page = await fetchPage(form.getAttribute("action"), { method: "POST", body });
  } catch (error) {
    return complain(form, error);
  }
  const freshCard = card && page.getElementById(card.id);
  const fresh = page.getElementById(form.getAttribute("id"));
  if (freshCard && freshCard.dataset.state !== "open") return updateCard(card, freshCard);
  if (!fresh) {
    forgetDraft(form);
    return location.assign(page.getElementById("main").dataset.address);
  }
  patch(form, fresh);
  saveDraft(form);
  form.querySelector('[aria-invalid="true"]')?.focus();
}

function complain(form, error) {
  const note = form.querySelector(".refusal") ?? form.appendChild(document.createElement("p"));
  note.className = "mistake refusal";
  note.role = "alert";
  const why = error.status === 401 ? "You are signed out." : error.status ? error.message : "";
  note.textContent = `${why || "The dashboard did not answer."} This may not have been sent. What you typed is kept.`;
}
