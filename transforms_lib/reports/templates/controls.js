const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within.querySelector(selector);

// Draws the page from its controls, now and at each change. Their values are kept in the history, and not by the
// browser's autocomplete, which after Back would fill them in without telling the page.
function drawFromControls(draw) {
  const controls = all("input[id], select[id]");
  const property = (control) => (control.type === "checkbox" ? "checked" : "value");
  const redraw = () => {
    draw();
    placeLabels();
  };
  const remember = () => history.replaceState(controls.map((control) => control[property(control)]), "");
  if (history.state?.length === controls.length) {
    controls.forEach((control, at) => (control[property(control)] = history.state[at]));
  }
  addEventListener("input", redraw);
  addEventListener("change", remember);
  addEventListener("hashchange", remember);
  redraw();
}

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
