// Cards never move or give way to one another. One that has closed stays to say how, and new ones go at the end.
import { forgetDraft, restoreDrafts } from "./drafts.js";
import { fetchPage } from "./fetching.js";
import { patch } from "./patch.js";

const MOST_CARDS = 200;

export async function updateCards(list, fresh) {
  const listed = new Map([...fresh.children].map((card) => [card.id, card]));
  if (list.children.length >= MOST_CARDS) makeRoom(list);
  for (const card of [...list.children]) {
    if (card.dataset.state === "closed") continue;
    if (card.dataset.state === "open" && listed.has(card.id)) {
      if (!card.querySelector("[aria-busy]")) updateCard(card, listed.get(card.id));
      continue;
    }
    // It may have closed, or only have moved to another page of the list.
    const wasQueued = card.dataset.state === "queued";
    const own = await fetchPage(card.dataset.card).then((page) => page.getElementById(card.id), gone(card));
    if (card.querySelector("[aria-busy]")) continue;
    if (own?.dataset.state === "closed") updateCard(card, own);
    else if (own?.dataset.state === "open" && wasQueued) reopen(card, own, listed.get(card.id));
  }
  for (const [id, card] of listed) {
    if (document.getElementById(id) || list.children.length >= MOST_CARDS) continue;
    list.append(card);
    restoreDrafts(card);
  }
}

export function updateCard(card, fresh) {
  if (card.dataset.state === "closed") return;
  if (fresh.dataset.state === "open") return patch(card, fresh);
  card.style.height ||= `${card.getBoundingClientRect().height}px`;
  card.className = fresh.className;
  Object.assign(card.dataset, fresh.dataset);
  for (const form of card.querySelectorAll("form")) forgetDraft(form);
  for (const input of card.querySelectorAll("input, textarea")) input.readOnly = true;
  for (const note of card.querySelectorAll(".mistake")) note.remove();
  const reply = card.querySelector(".reply");
  if (reply?.contains(document.activeElement)) card.focus({ preventScroll: true });
  if (reply) reply.replaceWith(fresh.querySelector(".reply"));
  else card.append(fresh.querySelector(".reply"));
}

// Its stored answer was refused. Only its own page says so in the form, and only the list has what goes above that.
function reopen(card, own, listed) {
  const [form, freshForm] = [card, own].map((each) => each.querySelector("form[data-kept]"));
  if (form && freshForm) patch(form, freshForm);
  card.style.height = "";
  patch(card, form && listed ? listed : own);
}

// A run that has expired can no longer say how its card ended.
function gone(card) {
  return (error) => {
    if (error.status !== 404) throw error;
    card.dataset.state = "closed";
    card.classList.replace("waiting", "closed");
    for (const form of card.querySelectorAll("form")) forgetDraft(form);
    card.querySelector(".reply")?.replaceChildren("Its run is gone.");
  };
}

// Only while nobody is pointing at the list, since this does move cards.
function makeRoom(list) {
  if (list.matches(":hover")) return;
  for (const card of [...list.querySelectorAll('[data-state="closed"]')].slice(0, -MOST_CARDS / 4)) card.remove();
}
