const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within.querySelector(selector);

const thousands = (count) => count.toLocaleString("en-US");
const FOLDED = 9;

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

// Draws the page from its controls, now and at each change. Their values are kept in the history, and not by the
// browser's autocomplete, which after Back would fill them in without telling the page. They are not carried over to
// another page that has taken this one's place.
function drawFromControls(draw) {
  const controls = all("input[id], select[id]"), { edition } = document.body.dataset;
  const property = (control) => (control.type === "checkbox" ? "checked" : "value");
  const redraw = (change) => {
    if (change && !controls.includes(change.target)) return;
    draw(change?.target);
    for (const layer of all("[data-layer]")) document.body.classList.toggle(`no-${layer.dataset.layer}`, !layer.checked);
    all("button.more").forEach(fold);
    placeLabels();
  };
  const remember = () => {
    history.replaceState({ ...history.state, edition, values: controls.map((control) => control[property(control)]) }, "");
  };
  if (history.state?.edition === edition) {
    controls.forEach((control, at) => (control[property(control)] = history.state.values[at]));
  }
  addEventListener("input", redraw);
  addEventListener("change", remember);
  addEventListener("hashchange", remember);
  redraw();
}

// The gallery before this button shows only its first few pictures, until the button is pressed.
function fold(button) {
  const gallery = button.parentElement.previousElementSibling, count = all(":scope > :not([hidden])", gallery).length;
  const isFolded = !button.previousElementSibling.value && count > FOLDED;
  gallery.classList.toggle("folded", isFolded);
  Object.assign(button, { hidden: !isFolded, textContent: `Show all ${thousands(count)}` });
}
for (const button of all("button.more")) button.addEventListener("click", () => setControl(button.previousElementSibling, "all"));

function setControl(control, value) {
  control.value = value;
  for (const name of ["input", "change"]) control.dispatchEvent(new Event(name, { bubbles: true }));
}

// A table of class "sortable" sorts by the button in a heading; as numbers if the heading is of class "number".
for (const button of all("table.sortable thead button")) {
  button.addEventListener("click", () => {
    const heading = button.closest("th"), body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const number = (row) => parseFloat(text(row).replaceAll(",", "")) || 0;
    const compare = heading.classList.contains("number")
      ? (a, b) => number(a) - number(b)
      : (a, b) => text(a).localeCompare(text(b));
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    body.append(...[...body.rows].sort((a, b) => sign * compare(a, b)));
  });
}
