"use strict";

const words = new Intl.Collator(undefined, { numeric: true });

function sortBy(header) {
  const table = header.closest("table");
  const ascending = header.getAttribute("aria-sort") !== "ascending";
  const isText = header.classList.contains("text");
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    return { row, key: isText ? cell.textContent : cell.dataset.value };
  });
  keyed.sort((a, b) => {
    // A score that does not exist goes last, in either direction.
    if (a.key === "" || b.key === "") return (a.key === "") - (b.key === "");
    return (ascending ? 1 : -1) * (isText ? words.compare(a.key, b.key) : a.key - b.key);
  });
  for (const { row } of keyed) table.tBodies[0].append(row);
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
}

for (const header of document.querySelectorAll(".sortable thead th")) {
  header.addEventListener("click", () => sortBy(header));
}

for (const table of document.querySelectorAll("table[data-sorted]")) {
  const header = [...table.tHead.rows[0].cells].find((one) => one.textContent === table.dataset.sorted);
  header?.setAttribute("aria-sort", "ascending");
}

const dialog = document.getElementById("photos");

function matches(photo, { column, label, said, output }) {
  if (output !== undefined) return [photo.column, `${photo.column}=${photo.label}`].includes(output);
  return photo.column === column && (label ?? photo.label) === photo.label && (said ?? photo.said) === photo.said;
}

function openPhotos(wanted) {
  const figures = [...dialog.querySelectorAll("figure")];
  for (const figure of figures) figure.hidden = !matches(figure.dataset, wanted);
  const shown = figures.filter((figure) => !figure.hidden).length;
  const total = Number(wanted.total);
  const title = [
    wanted.output ?? (wanted.column || "Images"),
    wanted.label && `labelled “${wanted.label}”`,
    wanted.said && `where the model said “${wanted.said}”`,
  ];
  document.getElementById("photos-title").textContent = title.filter(Boolean).join(" ");
  document.getElementById("photos-count").textContent = `${shown} of ${total.toLocaleString("en")} shown.`;
  document.getElementById("photos-rest").hidden = shown === total;
  dialog.showModal();
  dialog.scrollTop = 0;
}

if (dialog) {
  document.addEventListener("click", ({ target }) => {
    const row = target.closest("table:not(.matrix) tr, .matrix tr > *");
    const button = row?.querySelector(".opens");
    if (button) openPhotos(button.dataset);
    else if (target === dialog) dialog.close(); // the backdrop
  });
} else {
  for (const button of document.querySelectorAll(".opens")) button.disabled = true;
}

for (const input of document.querySelectorAll("input[data-filters]")) {
  input.addEventListener("input", () => {
    const wanted = input.value.toLowerCase();
    for (const row of document.getElementById(input.dataset.filters).tBodies[0].rows) {
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
    }
  });
}

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
