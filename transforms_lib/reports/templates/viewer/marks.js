// The marked images, as SPLIT/ID. They are kept in the browser, for this dataset at this port.
const STORE = `marked in ${DATASET}`;
let marked = new Set();

function loadMarks() {
  try {
    marked = new Set(JSON.parse(localStorage.getItem(STORE)));
  } catch {} // a browser that keeps nothing still has them until a reload
  drawMarks();
}

function drawMarks() {
  for (const box of all("[name=mark]")) {
    Object.assign(box, { checked: marked.has(box.value), disabled: /[\r\n]/.test(box.value) }); // no list could name it
  }
  one("#marks").value = `${thousands(marked.size)} marked`;
  for (const button of all("#save-marked, #clear")) button.disabled = !marked.size;
}

function mark(keys, isMarked) {
  for (const key of keys) marked[isMarked ? "add" : "delete"](key);
  drawMarks();
  try {
    localStorage.setItem(STORE, JSON.stringify([...marked]));
  } catch {}
}

function save(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

addEventListener("change", ({ target }) => target.name === "mark" && mark([target.value], target.checked));
addEventListener("keydown", ({ key, ctrlKey, metaKey }) => key === "m" && !ctrlKey && !metaKey && viewer.open && one("[name=mark]", viewer)?.click());
addEventListener("storage", loadMarks); // from another tab
one("#viewer .hint").append(" M marks.");
one("#mark-page").addEventListener("click", () => mark(all("#images [name=mark]:enabled").map((box) => box.value), true));
one("#clear").addEventListener("click", () => confirm(`Unmark ${thousands(marked.size)} images?`) && mark([...marked], false));
one("#save-marked").addEventListener("click", () => save("marked.txt", [...marked].map((key) => `${key}\n`).join("")));
loadMarks();
