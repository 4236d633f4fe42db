const figures = all("#gallery figure");
const allows = (control, value) => control.value === "" || control.value === value;

function drawGallery() {
  const label = one("#class");
  const matching = figures.filter(
    ({ dataset }) => allows(one("#split"), dataset.split) && dataset.labels.split(" ").some((each) => allows(label, each)),
  );
  if (label.value) matching.sort((a, b) => largest(b, label.value) - largest(a, label.value));
  for (const figure of figures) figure.hidden = !matching.includes(figure);
  one("#gallery .gallery").append(...matching);
  for (const box of all("#gallery [data-label]")) box.classList.toggle("dim", !allows(label, box.dataset.label));
  one("#none").hidden = matching.length > 0;
}

// How much of a picture the largest box of a class fills.
function largest(figure, label) {
  const area = (node) => node.getAttribute("width") * node.getAttribute("height");
  return Math.max(0, ...all(`[data-label="${label}"] rect`, figure).map(area)) / area(one("image", figure));
}

function drawLedger() {
  const rows = all("#lines tbody tr"), text = one("#find").value.toLowerCase();
  const matches = (node) => allows(one("#reason"), node.dataset.reason);
  for (const row of rows) row.hidden = !matches(row) || !row.textContent.toLowerCase().includes(text);
  for (const figure of all("#noted figure")) figure.hidden = !all("[data-reason]", figure).some(matches);
  one("#matching").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
}

addEventListener("click", ({ target }) => {
  const key = target.dataset.picture;
  if (key) enlarge({ count: 1, at: () => all("figure").find((figure) => figure.dataset.key === key) }, 0);
});
drawFromControls(() => {
  drawGallery();
  if (one("#lines")) drawLedger();
});
