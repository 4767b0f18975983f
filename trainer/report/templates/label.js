"use strict";

// The server holds every decision. This page holds only the question that it shows.
const part = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const VALUE_KEYS = "1234567890qwertyiopafghjlzxcvbm";
const GLANCE = 150; // ms in which nobody can have seen a photo, so an answer was meant for the last
const ABOUT = {
  label: "Train photos are chosen to teach the most. Val and test photos are drawn at random.",
  grid: "The photos most like this class. Click any that is not, then confirm the rest.",
  held: "Drawn at random, and shown with no suggestion, so that the score is honest.",
  review: "The labels most likely wrong. Correcting val and test on a model's advice flatters it: decide from the photo.",
  skipped: "Photos that were skipped.",
  decided: "The latest decisions. Click a photo to decide again.",
};
const ENDS = {
  label: "Every photo is decided or skipped.",
  grid: "No photo is taken for this class yet. Choose another, or label more photos one at a time.",
  held: "Every val and test photo is decided or skipped.",
  review: "No suspected label is left here.",
  skipped: "No photo here is skipped.",
  decided: "Nothing here is decided yet.",
};
const HELPS = {
  yes: "More labels still help.",
  no: "More labels no longer help much.",
  unclear: "Too few val and test photos to tell if more labels help.",
};

let shown; // the question on the screen
let shownAt = Infinity; // Infinity while an answer is on its way
let requests = Promise.resolve();
let watching;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const worded = (value) => (value === "" ? "unknown" : shown.binary ? (value === shown.values[1][0] ? "yes" : "no") : value);
const picture = (photo, alt) => element("img", { src: `photos/${photo}?token=${encodeURIComponent(token)}`, alt });
const isMany = (view) => ["grid", "decided"].includes(view.mode) && view.photo == null;

function button(key, text, action) {
  const parts = [key ? element("kbd", {}, key) : "", " ", element("bdi", {}, text)];
  return element("button", { type: "button", onclick: once(action) }, ...parts);
}

// The second click of a double click would land on the next photo. Focus would make Enter repeat it.
const once = (action) => (event) => {
  if (event.detail) event.currentTarget.blur();
  if (event.detail < 2) action();
};

async function post(body) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${token}` };
  const response = await fetch("answer", { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {});
  if (!response || response.status === 401) throw new Error("The server has stopped. Run `oarlock label`, and open its new address.");
  const reply = await response.json().catch(() => ({ detail: "The server failed. Its terminal says why." }));
  if (!response.ok) throw new Error(typeof reply.detail === "string" ? reply.detail : "The server refused that.");
  return reply;
}

// Requests go one at a time. `make` runs in its turn, so an undo sees the answer just before it.
function send(make) {
  shownAt = Infinity;
  document.body.ariaBusy = "true";
  const mine = (requests = requests.then(async () => {
    try {
      const body = make();
      const view = { mode: "label", ...shown?.view, photo: null, ...body.view };
      view.count = !isMany(view) ? 1 : innerWidth > 800 ? 24 : 12;
      await show(await post({ ...body, view }));
      part("error").hidden = true;
    } catch (error) {
      Object.assign(part("error"), { hidden: false, textContent: error.message });
    }
    if (mine !== requests) return;
    shownAt = performance.now();
    setTimeout(() => mine === requests && (document.body.ariaBusy = "false"), GLANCE);
  }));
}

const look = (view) => send(() => ({ view }));

function decide(action, value = "") {
  const { view, photos } = shown ?? {};
  if (performance.now() - shownAt < GLANCE || !photos?.length) return;
  if (isMany(view) && (view.mode !== "grid" || action !== "label")) return;
  const isOut = (number) => isMany(view) && part("photos").children[number].ariaPressed === "false";
  const passed = [...view.passed, ...photos.filter((_, n) => isOut(n)).map((one) => one.photo)];
  const seen = photos.filter((_, n) => !isOut(n)).map(({ photo, replaces }) => ({ photo, replaces }));
  send(() => ({ action, value, photos: seen, view: { passed } }));
}

async function show(question) {
  const images = question.photos.map((one) => picture(one.photo, one.name));
  await Promise.all(images.map((image) => image.decode())).catch(() => {
    question.photos = []; // nothing may be decided on a photo that does not show
    question.failed = "A photo did not load. Reload the page.";
  });
  shown = question;
  const { view, photos } = shown;
  const many = isMany(view);
  showChoices();
  showScore(shown);
  part("about").textContent = `${ABOUT[view.mode]} ${shown.left.toLocaleString("en")} ${view.mode === "decided" ? "in all" : "left"}.`;
  Object.assign(part("end"), { hidden: photos.length > 0, textContent: shown.failed ?? ENDS[view.mode] });
  part("photos").className = many ? "many" : "";
  part("photos").replaceChildren(...photos.map((one, n) => (many ? tile(one, images[n]) : images[n])));
  part("ask").hidden = !photos.length || (many && view.mode === "decided");
  for (const id of ["caption", "values"]) part(id).hidden = many;
  part("find").parentElement.hidden = many;
  if (photos.length) showQuestion(photos[0], many);
  part("likes").hidden = !shown.similar.length;
  part("similar").replaceChildren(...shown.similar.map(([photo, value]) => (
    element("figure", { className: "card" }, picture(photo, ""), element("figcaption", {}, worded(value))))));
  part("undo").disabled = !shown.last;
  part("last").textContent = shown.last ? `Saved: ${described(shown.last)}` : "";
  watch();
}

function described({ image, column, value, was, skipped }) {
  if (!image) return was ? `${was} is now ${value}` : `added ${value}`;
  if (!column) return `${image} ${value ? "taken back" : "dropped"}`;
  return `${image} ${skipped ? "skipped" : `has ${column} ${value || "unknown"}`}`;
}

function tile(one, image) {
  if (shown.view.mode === "decided") {
    const onclick = once(() => look({ photo: one.photo }));
    return element("button", { onclick }, image, one.state || worded(one.label));
  }
  const made = element("button", { ariaPressed: "true" }, image);
  made.onclick = once(() => (made.ariaPressed = String(made.ariaPressed !== "true")));
  return made;
}

function showQuestion(one, many) {
  const said = one.answers.map(([who, value]) => `${who}: ${worded(value)}`).join("; ");
  const badges = [one.split, one.state].filter(Boolean).map((text) => element("span", { className: "badge" }, text));
  part("caption").replaceChildren(...badges, " ", element("bdi", {}, one.name), " ", element("bdi", { className: "said" }, said));
  part("confirming").replaceChildren(...[
    many && button("Enter", `These are ${shown.binary ? `${shown.view.column}: ` : ""}${worded(shown.view.value)}`, KEYS.enter),
    !many && one.label && button("K", `Keep ${worded(one.label)}`, KEYS.k),
    !many && one.suggested && button("Enter", `Suggested: ${worded(one.suggested)}`, KEYS.enter),
  ].filter(Boolean));
  part("drop").lastElementChild.textContent = one.state === "dropped" ? "Take back" : "Drop the photo";
}

function showChoices() {
  const { view, values, columns, pairs } = shown;
  const options = (id, choices, chosen) => {
    part(id).replaceChildren(...choices.map(([value, text]) => new Option(text, value, false, value === chosen)));
  };
  const named = values.map(([value, count]) => [value, `${worded(value)} (${count})`]);
  const filtered = ["review", "skipped", "decided"].includes(view.mode);
  for (const one of document.querySelectorAll("[data-mode]")) one.ariaCurrent = String(one.dataset.mode === view.mode);
  options("column", columns.map((name) => [name, name]), view.column);
  options("value", filtered ? [["", "all"], ...named] : named, view.value);
  options("old", [["", "Add a class"], ...values.map(([value]) => [value, `Rename ${value}`])], "");
  options("names", values.map(([value]) => [value, value]));
  part("split").value = view.split;
  part("column").parentElement.hidden = columns.length < 2;
  part("value").parentElement.hidden = !filtered && view.mode !== "grid";
  part("split").parentElement.hidden = !filtered;
  part("classes").hidden = shown.binary;
  part("find").hidden = values.length <= 10;
  part("find").value = "";
  part("values").replaceChildren(...values.map(([value], n) => (
    button(VALUE_KEYS[n]?.toUpperCase(), worded(value), () => decide("label", value)))));
  part("pairs").replaceChildren(...pairs.map(([old, value]) => (
    button("", `${old} and ${value} are taken for each other. Merge into ${value}`, () => send(() => ({ action: "rename", old, value }))))));
}

function showScore({ score: { points = [], gain }, labelled }) {
  const [last, whole] = [points.at(-1), (number) => number.toFixed(0)];
  part("accuracy").textContent = last ? `${whole(last.accuracy)}% (95%: ${whole(last.low)} to ${whole(last.high)})` : "Not known yet";
  part("helps").textContent = gain ? `${HELPS[gain.helps]} The later half gave ${whole(gain.low)} to ${whole(gain.high)} points.` : "";
  part("counts").textContent = `Labelled: ${Object.entries(labelled).map(([split, count]) => `${count.toLocaleString("en")} ${split}`).join(", ")}.`;
  const floor = Math.min(...points.map((one) => one.low), 90);
  const [x, y] = [(n) => (260 * (n + 0.5)) / points.length, (value) => 4 + (84 * (100 - value)) / (100 - floor)];
  // Numbers alone go into this markup.
  const marks = points.map((one, n) => `<path d="M${x(n)} ${y(one.low)}V${y(one.high)}" opacity=".4"/>
    <text x="${x(n) + 16}" y="${y(one.accuracy) + 14}">${whole(one.accuracy)}%</text><text x="${x(n)}" y="116">${Number(one.labels)} labels</text>`);
  const line = `<polyline points="${points.map((one, n) => `${x(n)},${y(one.accuracy)}`).join(" ")}"/>`;
  part("curve").innerHTML = points.length > 1 ? line + marks.join("") : "";
}

// A refit changes the score alone: a new photo or suggestion must not slip in under a key.
function watch(question = shown) {
  clearTimeout(watching);
  if (!question.fitting) return;
  const asked = shown;
  watching = setTimeout(async () => {
    const later = await post({ view: asked.view }).catch(() => {});
    if (!later || asked !== shown) return;
    if (!asked.photos.length && later.photos.length) return look({});
    showScore(later);
    watch(later);
  }, 400);
}

const first = () => shown?.photos[0] ?? {};
const KEYS = {
  enter() {
    const value = isMany(shown.view) ? shown.view.value : first().suggested;
    if (value) decide("label", value);
  },
  k: () => first().label && decide("label", first().label),
  s: () => decide("skip"),
  n: () => isMany(shown.view) || decide("label", ""),
  d: () => decide(first().state === "dropped" ? "restore" : "drop"),
  u: () => send(() => ({ action: "undo", value: shown.last?.time ?? "" })),
  "/": () => part("find").focus(),
};

// On a layout with no Latin letters, a key goes by its place. So do digits, which AZERTY shifts.
function keyOf({ key, code }) {
  const byPlace = /^(Digit|Key)(.)$/.exec(code);
  if (/^([a-z\d/]|Enter)$/i.test(key)) return key.toLowerCase();
  return byPlace ? byPlace[2].toLowerCase() : code === "Slash" ? "/" : "";
}

addEventListener("keydown", (event) => {
  const [key, target] = [keyOf(event), event.target];
  if (event.key === "Escape") target.blur?.();
  // A key that is held down must not decide on photos that nobody saw.
  if (event.repeat && (key === "enter" || key === "" && event.code === "Space" && target.matches("button"))) event.preventDefault();
  if (event.repeat || !shown || !key || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target === part("find") && key === "enter") {
    const found = [...part("values").children].filter((one) => !one.hidden);
    const exact = found.find((one) => one.lastChild.textContent.toLowerCase() === target.value.toLowerCase());
    if (!target.value || !(exact || found.length === 1)) return;
    (exact ?? found[0]).click();
    target.blur();
  } else if (!target.matches("input, select") && !(key === "enter" && target.matches("button"))) {
    const value = isMany(shown.view) ? undefined : shown.values[VALUE_KEYS.indexOf(key)]?.[0];
    event.preventDefault();
    if (KEYS[key]) KEYS[key]();
    else if (value) decide("label", value);
  }
});

for (const one of document.querySelectorAll("[data-key]")) one.onclick = once(KEYS[one.dataset.key]);
for (const one of document.querySelectorAll("[data-mode]")) {
  one.onclick = once(() => look({ mode: one.dataset.mode, value: "", split: "" }));
}
for (const id of ["column", "value", "split"]) {
  part(id).onchange = ({ target }) => {
    look({ ...(id === "column" && { value: "", passed: [] }), [id]: target.value });
    target.blur();
  };
}
part("find").oninput = ({ target }) => {
  for (const one of part("values").children) {
    one.hidden = !one.lastChild.textContent.toLowerCase().includes(target.value.toLowerCase());
  }
};
part("classes").onsubmit = (event) => {
  event.preventDefault();
  const [old, value] = [part("old").value, part("new").value];
  const photo = isMany(shown.view) ? null : first().photo;
  send(() => ({ action: old ? "rename" : "add", old, value, view: { photo, value: "" } }));
  part("new").value = "";
  document.activeElement.blur();
};
look({});
