// Every page works without this. It adds live updates, answers without a reload, and drafts.
import { restoreDrafts } from "./drafts.js";
import "./forms.js";
import { keepCurrent } from "./live.js";

const main = document.getElementById("main");

// A plan that is larger than its canvas opens at the node that most needs a look.
const canvas = document.querySelector(".canvas");
const urgent = ["failed", "waiting", "running"].map((state) => canvas?.querySelector(`.tile.${state}`)).find(Boolean);
if (urgent) {
  const [tile, view] = [urgent, canvas].map((each) => each.getBoundingClientRect());
  canvas.scrollBy(tile.x - view.x - (view.width - tile.width) / 2, tile.y - view.y - (view.height - tile.height) / 2);
}

// A notice or a refusal is about one action, so reloading the page or sharing its address shouldn't repeat it.
if (main.dataset.address) history.replaceState(null, "", main.dataset.address + location.hash);

// Back may bring the page out of the browser's memory, with the filters that were typed to leave it.
addEventListener("pageshow", (event) => event.persisted && location.reload());

restoreDrafts(main);
keepCurrent();
