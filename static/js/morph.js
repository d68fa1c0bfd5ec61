// Change a page into a fresh copy of it, touching only what differs, so that focus, selections, forms and scrolling stay.
//   data-keep    the element is the browser's once it is on the page
//   data-steady  while it is being read, its children are updated but none moves or goes
//   data-placed  while that lasts, this child is left as it is
import { localiseTimes } from "./times.js";

const MOST_HELD = 2000;
const READERS_OWN = new Set(["open", "selected", "checked"]);
const idOf = (node) => node.getAttribute?.("id"); // A form's `id` property is its field of that name, if it has one.

function holdsSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && element.contains(selection.anchorNode);
}

function isBeingRead(list) {
  return (
    list.matches(":hover, :focus-within, :has(:checked)") ||
    holdsSelection(list) ||
    list.getBoundingClientRect().top < 0 ||
    list.scrollTop + list.parentElement.scrollTop > 0 ||
    [...list.querySelectorAll("input[name=comment]")].some((input) => input.value)
  );
}

// The runs or steps that are being read, which the server would otherwise leave out as others take their place.
export function heldIds() {
  const list = document.querySelector("#runs, #tree, #path [data-steady]");
  if (!list || !isBeingRead(list)) return [];
  return [...list.children].flatMap((row) => row.id.match(/^(?:run|step|box)-(.{36})$/)?.[1] ?? []).slice(0, MOST_HELD);
}

export function show(html, { gently = false } = {}) {
  const page = typeof html === "string" ? new DOMParser().parseFromString(html, "text/html") : html;
  const [app, fresh] = [document.getElementById("app"), page.querySelector("#app")];
  if (!fresh) return;
  const changed = [];
  localiseTimes(fresh);
  keepingPlace(() => morph(app, fresh, { gently, changed }));
  for (const element of changed) htmx.process(element);
  app.dispatchEvent(new Event("shown", { bubbles: true }));
}

// A panel's sections come and go as its step advances. The one being read stays put: what has gone from above it
// leaves a gap, and what has come is scrolled past.
function keepingPlace(change) {
  const sections = [...document.querySelectorAll(".panel > section")];
  const section = sections.find(holdsSelection) ?? sections.find((each) => each.matches(":hover"));
  const top = section?.getBoundingClientRect().top;
  change();
  if (!section?.isConnected) return;
  const moved = () => section.getBoundingClientRect().top - top;
  const panel = section.parentElement;
  if (moved() < 0) section.style.marginTop = `${-moved()}px`;
  else if (moved() > 0) {
    const wanted = panel.scrollTop + moved();
    panel.style.height = `${panel.offsetHeight}px`;
    panel.lastElementChild.style.paddingBottom = `${wanted + panel.clientHeight}px`;
    panel.scrollTop = wanted;
  }
}

function morph(old, fresh, options) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    // Text that has only grown, as a stream's does, keeps what is selected in it.
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
  } else if (!old.hasAttribute("data-keep") && !old.isEqualNode(fresh)) {
    const isHeld = options.gently && old.hasAttribute("data-steady") && isBeingRead(old);
    copyAttributes(old, fresh, options);
    (isHeld ? updateInPlace : matchChildren)(old, fresh, options);
  }
}

function copyAttributes(old, fresh, options) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name) || READERS_OWN.has(name) || (options.isHeld && name === "transform")) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
    if (name.startsWith("hx-")) options.changed.push(old);
  }
}

function matchChildren(old, fresh, options) {
  const freshIds = new Set([...fresh.children].map((child) => idOf(child)));
  const byId = new Map();
  for (const child of [...old.children].filter((each) => idOf(each))) {
    if (freshIds.has(idOf(child))) byId.set(idOf(child), child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = idOf(child) ? byId.get(idOf(child)) : next && !idOf(next) && next;
    if (match && match.nodeName === child.nodeName) {
      // Moving an element would drop its focus, so what is unnamed in front of it goes instead.
      while (next !== match && next && !idOf(next)) next = removed(next);
      if (match === next) next = next.nextSibling;
      else old.insertBefore(match, next);
      morph(match, child, options);
    } else {
      old.insertBefore(child, next);
      if (child.nodeType === Node.ELEMENT_NODE) options.changed.push(child);
    }
  }
  while (next) next = removed(next);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function updateInPlace(old, fresh, options) {
  const byId = new Map([...fresh.children].map((child) => [idOf(child), child]));
  const [order, last] = [[...byId.keys()], old.lastElementChild?.id];
  for (const child of old.children) {
    if (!byId.has(idOf(child))) child.toggleAttribute("inert", true);
    else if (!child.hasAttribute("data-placed")) morph(child, byId.get(idOf(child)), { ...options, isHeld: true });
    byId.delete(idOf(child));
  }
  // What belongs at the end can go there without moving anything.
  for (const [id, child] of byId) {
    if (order.includes(last) && order.indexOf(id) > order.indexOf(last)) {
      options.changed.push(old.appendChild(child));
    } else old.toggleAttribute("data-behind", true);
  }
}
