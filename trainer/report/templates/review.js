"use strict";

const part = (id) => document.getElementById(id);
const { columns, images, suspects } = JSON.parse(part("data").textContent);
// Local files may share one storage, so the page's own path is part of each key.
const prefix = `oarlock review ${location.pathname} `;
const DROP = null; // any other decision is a label: the given one to keep it, blank for unknown

function stored(key) {
  try {
    const text = localStorage.getItem(prefix + key);
    return text === null ? undefined : JSON.parse(text);
  } catch {
    part("forgetful").hidden = false;
  }
}

function store(key, value) {
  try {
    if (value === undefined) localStorage.removeItem(prefix + key);
    else localStorage.setItem(prefix + key, JSON.stringify(value));
  } catch {
    part("forgetful").hidden = false;
  }
}

// By what is asked and not by rank, so that decisions outlive a new review too.
const keyOf = (one) => JSON.stringify([images[one.image].name, columns[one.column].name, one.given]);
const decisions = suspects.map((one) => stored(keyOf(one)));
let at = Math.max(0, suspects.findIndex((one) => keyOf(one) === stored("place")));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function worded(one, label) {
  if (label === "") return "unknown";
  return columns[one.column].binary ? { 0: "no", 1: "yes" }[label] : label;
}

function verdict(number) {
  const [one, decision] = [suspects[number], decisions[number]];
  if (decision === undefined) return ["", ""];
  if (decision === DROP) return ["drop", "dropped"];
  return decision === one.given ? ["keep", "kept"] : ["change", `now ${worded(one, decision)}`];
}

function label(number) {
  const [one, [kind, words]] = [suspects[number], verdict(number)];
  const column = columns[one.column].binary ? `${columns[one.column].name} ` : "";
  const outcome = words || `${worded(one, one.suggested)}?`;
  items[number].className = kind;
  items[number].textContent = `${number + 1}. ${column}${worded(one, one.given)}: ${outcome}`;
}

function show(number) {
  items[at].removeAttribute("aria-current");
  at = Math.min(Math.max(number, 0), suspects.length - 1);
  const [one, item, list] = [suspects[at], items[at], part("list")];
  const image = images[one.image];
  const texts = {
    position: `${at + 1} of ${suspects.length}`,
    split: image.split,
    image: image.name,
    column: columns[one.column].name,
    given: worded(one, one.given),
    suggested: worded(one, one.suggested),
    "given-share": one.givenShare,
    "suggested-share": one.suggestedShare,
    decision: verdict(at)[1],
    tally: `${decisions.filter((decision) => decision !== undefined).length} decided`,
  };
  for (const [id, text] of Object.entries(texts)) part(id).textContent = text;
  part("flag").hidden = !one.flagged;
  part("photo").src = image.picture;
  part("similar").replaceChildren(...one.similar.map(([row, theirs]) => similar(one, images[row], theirs)));
  item.setAttribute("aria-current", "true");
  list.scrollTop = item.offsetTop - list.clientHeight / 3;
  store("place", keyOf(one));
}

function similar(one, image, theirs) {
  const name = element("bdi", { className: theirs === one.given ? "" : "said" }, worded(one, theirs));
  const file = element("small", { className: "file", title: image.name }, image.name);
  const picture = element("img", { src: image.picture, alt: "" });
  return element("figure", { className: "card" }, picture, element("figcaption", {}, name, file));
}

function decide(decision) {
  decisions[at] = decision;
  store(keyOf(suspects[at]), decision);
  label(at);
  show(decision === undefined ? at : at + 1);
}

function save() {
  // As core.files.write_csv does: a spreadsheet must not take a name for a formula.
  const cell = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const lines = suspects.flatMap((one, number) => {
    const decision = decisions[number];
    if (decision === undefined) return [];
    const change = decision === DROP ? ["", "", ""] : [columns[one.column].name, one.given, decision];
    return [images[one.image].name, ...change].map(cell).join(",");
  });
  const file = new Blob([["\ufeffimage,column,old,new", ...lines, ""].join("\n")], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "decisions.csv" }).click();
}

const actions = new Map(Object.entries({
  k: () => decide(suspects[at].given),
  c: () => decide(suspects[at].suggested),
  d: () => decide(DROP),
  n: () => decide(""),
  u: () => decide(undefined),
  o: () => part("label").focus(),
  s: save,
  arrowleft: () => show(at - 1),
  arrowright: () => show(at + 1),
}));

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  if (event.target === part("label")) {
    if (key === "escape") event.target.blur();
  } else if (actions.has(key) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    // A key that is held down must not decide on photos that nobody saw.
    if (!event.repeat || key.startsWith("arrow")) actions.get(key)();
  }
});
for (const button of document.querySelectorAll("[data-key]")) {
  button.addEventListener("click", actions.get(button.dataset.key));
}

const choices = () => columns[suspects[at].column].labels.map((value) => [worded(suspects[at], value), value]);
part("label").addEventListener("focus", () => {
  part("labels").replaceChildren(...choices().map(([value]) => element("option", { value })));
});
part("label").addEventListener("input", () => part("label").setCustomValidity(""));
part("other").addEventListener("submit", (event) => {
  event.preventDefault();
  const input = part("label");
  const typed = input.value.trim();
  const found = choices().find(([words]) => words === typed)
    ?? choices().find(([words]) => words.toLowerCase() === typed.toLowerCase());
  if (!found) {
    input.setCustomValidity("Choose a label from the list. A new one goes in curation/corrections.csv.");
    input.reportValidity();
    return;
  }
  input.value = "";
  input.blur();
  decide(found[1]);
});

const items = suspects.map((_, number) => element("li", { onclick: () => show(number) }));
items.forEach((_, number) => label(number));
part("list").append(...items);
show(at);
