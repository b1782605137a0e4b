// Every page works without this. It adds live updates, answers without a reload, and drafts.
import { restoreDrafts } from "./drafts.js";
import "./forms.js";
import { keepCurrent } from "./live.js";

const main = document.getElementById("main");

const canvas = document.querySelector(".canvas");
const urgent = canvas?.querySelector(".tile.failed, .tile.waiting, .tile.running");
if (urgent) canvas.scrollLeft = urgent.getBoundingClientRect().left - canvas.clientWidth / 2;

// A notice or a refusal is about one action, so reloading the page or sharing its address shouldn't repeat it.
if (main.dataset.address) history.replaceState(null, "", main.dataset.address + location.hash);

// Back may bring the page out of the browser's memory, with the filters that were typed to leave it.
addEventListener("pageshow", (event) => event.persisted && location.reload());

restoreDrafts(main);
keepCurrent();
