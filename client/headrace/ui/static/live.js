// Keeps a page current, by fetching it again and patching what differs.
import { updateCards } from "./cards.js";
import { fetchPage } from "./fetching.js";
import { patch } from "./patch.js";

const main = document.getElementById("main");
const stale = document.getElementById("stale");

async function refresh() {
  if (main.hasAttribute("data-outage")) {
    if ((await fetch(main.dataset.live)).status !== 503) location.reload();
    return;
  }
  const page = await fetchPage(main.dataset.live);
  const [list, fresh] = [document, page].map((each) => each.querySelector("[data-cards]"));
  if (list && fresh) await updateCards(list, fresh);
  document.title = page.title;
  for (const id of ["sections", "conditions", "main"]) patch(document.getElementById(id), page.getElementById(id));
}

// The page stays as it was, with whatever is being typed in it, and says why.
function report(error) {
  if (error.status === 401) return location.reload();
  const why = error.status && error.status < 500 ? error.message : "";
  stale.textContent = `This page is out of date. ${why || "The dashboard or its store is not answering."} Still trying.`;
  stale.hidden = false;
}

export async function keepCurrent() {
  for (let pause = 500; main.dataset.live; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const began = performance.now();
    await refresh().then(() => (stale.hidden = true), report);
    // A page that is slow to make is asked for less often.
    pause = Math.min(Math.max(1000, 5 * (performance.now() - began)), 15000);
  }
}
