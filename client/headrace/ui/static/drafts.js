// Keeps what is typed in a form for as long as the tab lives: through reloads, Back and outages. Passwords are left out.
import { fetchPage } from "./fetching.js";
import { patch } from "./patch.js";

const key = (form) => `headrace draft ${form.getAttribute("id")}`;

function drafted(form) {
  return [...form.querySelectorAll("input, select, textarea")].filter(
    (input) => input.type !== "password" && !input.hasAttribute("data-not-drafted"),
  );
}

const isTicked = (input) => ["radio", "checkbox"].includes(input.type);

export function saveDraft(form) {
  if (!form?.hasAttribute("data-draft")) return;
  const inputs = drafted(form).filter((input) => !isTicked(input) || input.checked);
  sessionStorage.setItem(key(form), new URLSearchParams(inputs.map((input) => [input.name, input.value])));
}

export function forgetDraft(form) {
  sessionStorage.removeItem(key(form));
}

export function restoreDrafts(within) {
  for (const form of within.querySelectorAll("form[data-draft]")) {
    const stored = sessionStorage.getItem(key(form));
    if (stored) restore(form, new URLSearchParams(stored));
  }
}

async function restore(form, draft) {
  const rows = (names) => names.filter((name) => name.endsWith("#")).join();
  fill(form, draft);
  if (rows([...draft.keys()]) === rows(drafted(form).map((input) => input.name))) return;
  // Rows had been added or removed, and only the server can draw them.
  const body = new URLSearchParams([...draft, ["redraw", ""]]);
  const page = await fetchPage(form.action, { method: "POST", body });
  const fresh = page.getElementById(form.getAttribute("id"));
  if (fresh) patch(form, fresh);
}

function fill(form, draft) {
  for (const input of drafted(form)) {
    if (isTicked(input)) input.checked = draft.get(input.name) === input.value;
    else if (draft.has(input.name) && input.type !== "hidden") input.value = draft.get(input.name);
  }
}

document.addEventListener("input", (event) => saveDraft(event.target.form));
