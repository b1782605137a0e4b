// Makes an element like a fresh copy of it by changing only what differs, so that scrolling, focus and typing survive.

const OWN_ATTRIBUTES = ["open", "style", "aria-busy"]; // set in the browser, and unknown to the server

// An element with `data-kept` or `data-cards` is left alone, unless it is the one that was passed in. So is one with
// `data-held` while something in it is ticked.
export function patch(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_ATTRIBUTES.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const pairs = pair([...old.childNodes], [...fresh.childNodes]);
  const staying = new Set(pairs.map(([own]) => own));
  for (const child of [...old.childNodes]) {
    // A row that has left a list stays while it has the focus.
    if (!staying.has(child) && !(child.nodeName === "TR" && hasFocus(child))) child.remove();
  }
  let place = old.firstChild;
  for (const [own, child] of pairs) {
    // Moving an element takes the focus from it, so the others move around that one.
    if (own === place || (own && hasFocus(own))) place = own.nextSibling;
    else old.insertBefore(own ?? child, place);
    if (own) patchChild(own, child);
  }
}

function patchChild(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.matches("[data-kept], [data-cards], [data-held]:has(:checked)") && !old.isEqualNode(fresh)) {
    patch(old, fresh);
  }
}

// Gives each fresh node after the old one that stands for it: the one with its id, or else the next of its kind.
function pair(olds, freshes) {
  const key = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;
  const waiting = new Map(olds.map((node) => [key(node), []]));
  for (const node of olds) waiting.get(key(node)).push(node);
  return freshes.map((node) => [waiting.get(key(node))?.shift(), node]);
}

function hasFocus(node) {
  return node.contains(document.activeElement);
}
