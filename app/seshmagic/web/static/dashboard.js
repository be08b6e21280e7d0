// Every page works without this script. It adds local times, the theme switch, `/`, and loading in place.
"use strict";

const root = document.documentElement;
root.classList.add("scripted");
if (localStorage.theme) root.dataset.theme = localStorage.theme;

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const nearView = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && loadMore(entry.target)),
  { rootMargin: "1200px", scrollMargin: "1200px" },
);
let panelsAsked = 0;

function enliven(part) {
  for (const time of part.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    if (isNaN(moment)) continue;
    time.title = moment.toString();
    if (time.dataset.style !== "ago") time.textContent = (time.dataset.style === "clock" ? CLOCK : DATE).format(moment);
  }
  part.querySelectorAll("[data-more=later]").forEach((link) => nearView.observe(link));
  return part;
}

function showTarget() {
  const target = document.querySelector(".turn.target");
  if (!target) return;
  target.scrollIntoView();
  const words = document.querySelector(".transcript").dataset.words.toLowerCase().match(/[\p{L}\p{N}_]+/gu) ?? [];
  const texts = document.createTreeWalker(target, NodeFilter.SHOW_TEXT);
  const ranges = [];
  while (texts.nextNode()) {
    const text = texts.currentNode;
    for (const found of words.length ? text.data.matchAll(new RegExp(words.join("|"), "giu")) : []) {
      const range = new Range();
      range.setStart(text, found.index);
      range.setEnd(text, found.index + found[0].length);
      ranges.push(range);
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
  ranges.at(-1)?.startContainer.parentElement.scrollIntoView({ block: "nearest" });
}

// The server's own escaped markup, or null if it answered with anything else.
async function fetchPart(href, part) {
  const url = new URL(href, location);
  url.searchParams.set("part", part);
  const reply = await fetch(url).catch(() => null);
  if (!reply?.ok || reply.redirected) return null;
  const holder = document.createElement("template");
  holder.innerHTML = await reply.text();
  return enliven(document.adoptNode(holder.content));
}

async function loadMore(link) {
  if (link.ariaBusy) return;
  link.ariaBusy = "true";
  nearView.unobserve(link);
  const turns = await fetchPart(link.href, "turns");
  if (!link.isConnected) return;
  if (!turns) {
    delete link.dataset.more;
    link.ariaBusy = null;
    link.textContent = "That did not load. Try it as a page";
    return;
  }
  if (document.querySelector("[data-unfold]").ariaPressed === "true") unfold(turns, true);
  const anchor = link.dataset.more === "earlier" && link.nextElementSibling;
  const top = anchor && anchor.getBoundingClientRect().top;
  const scroller = link.closest("dialog") ?? window;
  link.replaceWith(turns);
  if (anchor) scroller.scrollBy(0, anchor.getBoundingClientRect().top - top);
}

function unfold(part, open) {
  part.querySelectorAll("details.turn:not(.marker)").forEach((turn) => (turn.open = open));
}

// The run's address holds the open transcript's query, so that it can be shared and gone back to.
function addressWith(opened) {
  const url = new URL(location);
  opened ? url.searchParams.set("open", opened) : url.searchParams.delete("open");
  return url;
}

async function showDrawer() {
  const drawer = document.querySelector(".drawer");
  const opened = new URL(location).searchParams.get("open");
  const asked = ++panelsAsked;
  if (!drawer || !opened) return drawer?.close();
  const href = `session?${opened}`;
  const panel = await fetchPart(href, "panel");
  if (asked !== panelsAsked) return;
  if (!panel) return location.replace(href);
  drawer.querySelector("[data-panel]").replaceChildren(panel);
  if (!drawer.open) drawer.showModal();
  drawer.scrollTo(0, 0);
  showTarget();
}

addEventListener("click", (event) => {
  const control = event.target.closest("[data-open], [data-more], [data-unfold], [data-theme-switch]");
  if (event.target.matches(".drawer") && event.offsetX < 0) event.target.close();
  if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if ("themeSwitch" in control.dataset) {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  } else if ("unfold" in control.dataset) {
    const open = control.ariaPressed !== "true";
    control.ariaPressed = open;
    control.textContent = open ? "Fold all" : "Unfold all";
    unfold(document, open);
  } else if ("more" in control.dataset) {
    event.preventDefault();
    loadMore(control);
  } else if (document.querySelector(".drawer")) {
    event.preventDefault();
    history.pushState(null, "", addressWith(new URL(control.getAttribute("href"), location).search.slice(1)));
    showDrawer();
  }
});

addEventListener("keydown", (event) => {
  const field = document.querySelector("[data-find]");
  const isTyping = event.target.matches("input, select, textarea");
  if (field && (event.metaKey || event.ctrlKey ? event.key === "k" : event.key === "/" && !isTyping)) {
    event.preventDefault();
    document.querySelector(".drawer")?.close();
    field.focus();
    field.select();
  }
});

// A choice applies at once, but one that arrow keys are still moving through waits for Enter or Tab.
let keyed = null;
let unapplied = null;
addEventListener("keydown", (event) => (keyed = event.target));
addEventListener("pointerdown", () => (keyed = null));
addEventListener("change", (event) => {
  if (!event.target.matches("[data-live] select")) return;
  if (event.target === keyed) unapplied = keyed;
  else event.target.form.requestSubmit();
});
addEventListener("keyup", (event) => {
  if (event.key === "Enter" || event.key === "Tab") unapplied?.form.requestSubmit();
});

addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// Empty filters stay out of the address.
addEventListener("formdata", (event) => {
  for (const [name, value] of [...event.formData]) if (value === "") event.formData.delete(name);
}, true);

addEventListener("popstate", showDrawer);

addEventListener("DOMContentLoaded", () => {
  // Else a reload would send the form again, and mint a second token.
  const answered = document.querySelector("[data-address]");
  if (answered) history.replaceState(null, "", answered.dataset.address);
  enliven(document);
  showTarget();
  document.querySelector(".drawer")?.addEventListener("close", () => {
    if (new URL(location).searchParams.has("open")) history.pushState(null, "", addressWith(null));
  });
  showDrawer();
});
