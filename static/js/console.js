// Wire the page's controls to htmx and the live updates.
import { ask, refresh } from "./live.js";
import { show } from "./morph.js";
import { localiseTimes } from "./times.js";

const on = (type, listener) => document.addEventListener(type, listener);
const all = (selector) => [...document.querySelectorAll(selector)];

function toast(text, isBad = false) {
  const element = Object.assign(document.createElement("p"), { textContent: text, className: isBad ? "bad" : "" });
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), isBad ? 10_000 : 4000);
}

function copy(text) {
  if (navigator.clipboard) navigator.clipboard.writeText(text).then(() => toast("Copied."));
  else prompt("Copy this:", text); // There is no clipboard over plain HTTP.
}

// A question about many runs stands only while the page shows the filters and the selection that it was asked with.
let askedWith;
const choice = () => JSON.stringify([all("#filters [name]").map((each) => each.value), all("[name=run]:checked").map((each) => each.value)]);
const withdrawQuestion = () => all("#bulk .question").forEach((each) => each.remove());

function showListState() {
  const [selected, release, pickAll] = ["selected", "release", "pick-all"].map((id) => document.getElementById(id));
  const picked = all("[name=run]:checked").length;
  if (selected) selected.textContent = `${picked} selected`;
  if (release) release.hidden = !document.querySelector("[data-behind]");
  if (pickAll) pickAll.checked = picked > 0 && picked === all("[name=run]").length;
  if (choice() !== askedWith) withdrawQuestion();
}

htmx.defineExtension("morph", {
  handleSwap(style, target, fragment) {
    if (style !== "morph") return false;
    const before = document.querySelector(".panel")?.id;
    show(fragment);
    ask({ afresh: true });
    const panel = document.querySelector(".panel");
    if (panel && panel.id !== before && getComputedStyle(panel).position !== "sticky") panel.scrollIntoView();
    return [];
  },
});

on("htmx:beforeRequest", ({ detail: { requestConfig } }) => {
  if (!requestConfig.parameters.scope) return;
  withdrawQuestion();
  askedWith = choice();
});
on("htmx:afterSwap", showListState);

on("htmx:afterRequest", ({ detail: { xhr, requestConfig, successful } }) => {
  if (requestConfig.elt.matches("[data-polls]")) return; // It asks again by itself.
  const isText = xhr.getResponseHeader("Content-Type")?.startsWith("text/plain");
  if (isText) toast(xhr.responseText, !successful);
  else if (xhr.status >= 400) toast(`That did not work (${xhr.status}). Reload the page and try again.`, true);
  if (requestConfig.verb === "post" && isText) refresh();
  else if (requestConfig.elt.matches("[data-starts]") && successful) {
    withdrawQuestion();
    for (const box of all("#run-list :checked")) box.checked = false;
    refresh();
  }
});
on("htmx:sendError", ({ target }) => target.matches("[data-polls]") || toast("The server cannot be reached.", true));
on("shown", showListState);

on("input", ({ target }) => {
  if (target.id === "pick-all") for (const box of all("[name=run]")) box.checked = target.checked;
  showListState();
});

on("click", ({ target }) => {
  if (target.id === "release") refresh();
  else if (target.matches("[data-copy]")) copy(target.previousElementSibling.textContent);
  else if (target.matches("[data-copy-link]")) copy(location.origin + target.dataset.copyLink);
  else if (target.matches("[data-dismiss]")) target.closest("[data-dismissable]").remove();
  else if (target.matches("#runs td:not(.pick)") && getSelection().isCollapsed) {
    target.parentElement.querySelector("a").click();
  }
});

// By a double click's second half, the next approval's button may be under the pointer.
const once = (event) => event.detail > 1 && event.target.matches("[hx-post]") && event.stopPropagation();
document.addEventListener("click", once, { capture: true });

on("keydown", (event) => {
  if (event.target.matches("input:not([type=checkbox]), textarea, select") || event.ctrlKey || event.metaKey) return;
  const links = all(".tree .what > a, #runs .c-target > a");
  const isInList = links.includes(event.target);
  const move = { j: 1, k: -1, ...(isInList && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  const from = isInList ? event.target : document.querySelector(".tree [aria-current] a");
  const next = event.key === "/" ? document.querySelector("[role=search] input") : move && links[links.indexOf(from) + move];
  if (!next) return;
  event.preventDefault();
  next.focus();
  if (next.closest(".tree")) next.click();
});

localiseTimes(document);
document.querySelector(".tree [aria-current], .box[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
