// Keeps a page current: fetches it again and patches what differs, so that scrolling, focus and typing survive.
"use strict";

const main = document.getElementById("main");
const stale = document.getElementById("stale");

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-kept") || old.isEqualNode(fresh)) return;
  // A button must never give way to another question's while someone is about to press it.
  if (old.hasAttribute("data-steady") && old.querySelector("form:hover, form:focus-within")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
  let place = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = place;
    if (child.id) while (match && match.id !== child.id) match = match.nextSibling;
    if (match && match.nodeName === child.nodeName && match.id === child.id) {
      dropUntil(place, match);
      place = match.nextSibling;
      patch(match, child);
    } else {
      old.insertBefore(child, place);
    }
  }
  dropUntil(place, null);
}

function dropUntil(first, end) {
  while (first !== end) {
    const next = first.nextSibling;
    first.remove();
    first = next;
  }
}

async function refresh() {
  const response = await fetch(main.dataset.live, { signal: AbortSignal.timeout(30000) });
  if (main.hasAttribute("data-outage")) {
    if (response.status !== 503) location.reload();
    return;
  }
  if (response.status >= 500) throw new Error(response.statusText);
  if (!response.ok) return location.assign(main.dataset.live); // the run has expired, or the token has changed
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const id of ["sections", "main"]) patch(document.getElementById(id), page.getElementById(id));
}

async function keepCurrent() {
  for (let pause = 500; main.dataset.live; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const began = performance.now();
    stale.hidden = await refresh().then(() => true, () => false);
    // A page that is slow to make is asked for less often.
    pause = Math.min(Math.max(1000, 5 * (performance.now() - began)), 15000);
  }
}

document.querySelector("#filters select")?.addEventListener("change", (event) => event.target.form.submit());

const canvas = document.querySelector(".canvas");
const urgent = canvas?.querySelector(".tile.failed, .tile.waiting, .tile.running");
if (urgent) canvas.scrollLeft = urgent.getBoundingClientRect().left - canvas.clientWidth / 2;

// A notice is about one action, so reloading the page or sharing its address shouldn't repeat it.
const address = new URL(location);
if (address.searchParams.has("verdict")) {
  address.searchParams.delete("verdict");
  history.replaceState(null, "", address);
}

keepCurrent();
