const byId = (id) => document.getElementById(id);
let photos = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function answer(column, value, confidence, decision) {
  const detail = ` ${(100 * confidence).toFixed(1)}%${decision ? `, ${decision}` : ""}`;
  const said = element("bdi", { className: "said" }, value);
  return element("span", {}, element("small", {}, `${column} `), said, detail);
}

function card(row, photo) {
  const lines = row.error ? [row.error] : [];
  if (row.label !== null) lines.push(answer("class", row.label, row.confidence, row.decision));
  for (const [key, value] of Object.entries(row)) {
    if (!key.startsWith("value:") || value === null) continue;
    const name = key.slice("value:".length);
    lines.push(answer(name, value, row[`confidence:${name}`], row[`decision:${name}`]));
  }
  const image = element("img", { src: URL.createObjectURL(photo), alt: photo.name });
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  const caption = element("figcaption", {}, ...lines, element("small", {}, photo.name));
  return element("figure", { className: "card" }, image, caption);
}

async function send(chosen) {
  photos = [...chosen];
  if (!photos.length) return;
  const sent = photos, body = new FormData();
  for (const photo of sent) body.append("files", photo);
  byId("answers").replaceChildren();
  byId("status").textContent = "Asking the model…";
  try {
    const headers = { Authorization: `Bearer ${byId("token").value}` };
    const response = await fetch("predict", { method: "POST", body, headers });
    const reply = await response.json();
    if (sent !== photos) return; // newer photos were dropped meanwhile
    if (response.status === 401) {
      byId("ask").hidden = false;
      throw new Error("Enter the server's token.");
    }
    if (!response.ok) throw new Error(reply.error);
    byId("status").textContent = `Model ${reply.model.slice(0, 12)}`;
    byId("answers").append(...reply.predictions.map((row, i) => card(row, sent[i])));
  } catch (error) {
    byId("status").textContent = error.message;
  }
}

byId("files").onchange = (event) => send(event.target.files);
byId("token").onchange = () => send(photos);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  send(event.dataTransfer.files);
};
