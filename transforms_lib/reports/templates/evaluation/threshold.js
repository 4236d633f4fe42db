const MOST_PAIRS = 50, MATRIX_CLASSES = 16;
const threshold = one("#threshold"), slider = one("[type=range]");
const share = (part, whole) => (whole ? (part / whole).toFixed(3) : "–");
const sum = (values) => [...values].reduce((total, value) => total + value, 0);
const at = (counts, key) => counts.get(+key) ?? 0;

function add(counts, key, count) {
  counts.set(key, at(counts, key) + count);
}

// The count for each key of a table of COUNTS, at the threshold of this level.
function totals([keys, levels, counts], level) {
  const found = new Map();
  keys.forEach((key, row) => levels[row] >= level && add(found, key, counts[row]));
  return found;
}

function drawTotals(hits, falses) {
  const correct = sum(hits.values()), kept = correct + sum(falses.values()), objects = sum(COUNTS.objects);
  const values = {
    precision: share(correct, kept),
    recall: share(correct, objects),
    F1: share(2 * correct, kept + objects),
    correct: thousands(correct),
    false: thousands(kept - correct),
    missed: thousands(objects - correct),
  };
  for (const [id, value] of Object.entries(values)) one(`#${id}`).textContent = value;
}

function drawClasses(hits, falses, excused) {
  for (const row of all("#classes tbody tr")) {
    const index = row.dataset.class, correct = at(hits, index), kept = correct + at(falses, index);
    one(".detections", row).textContent = thousands(kept + at(excused, index));
    one(".precision", row).textContent = share(correct, kept);
    one(".recall", row).textContent = share(correct, COUNTS.objects[index]);
    row.ariaCurrent = index === one("#class").value;
    if (row.ariaCurrent !== "true") continue;
    one("polyline.chosen").setAttribute("points", row.dataset.curve);
    one(".key.chosen").textContent = COUNTS.names[index];
    const dot = one("#curves circle");
    dot.toggleAttribute("hidden", !kept);
    dot.setAttribute("cx", (100 * correct) / COUNTS.objects[index]);
    dot.setAttribute("cy", 100 - (100 * correct) / (kept || 1));
  }
}

function drawPairs(pairs) {
  const rows = pairs.slice(0, MOST_PAIRS).map(({ actual, predicted, count }) => {
    const names = [actual, predicted].map((index) => element("td", {}, COUNTS.names[index]));
    return element("tr", {}, ...names, element("td", { className: "number" }, thousands(count)));
  });
  one("#pairs tbody").replaceChildren(...rows);
}

// The classes of the commonest pairs come first, and then those with the most objects.
function drawMatrix(pairs, hits, falses) {
  const present = [...COUNTS.objects.keys()].filter((index) => COUNTS.objects[index] || at(falses, index));
  present.sort((a, b) => COUNTS.objects[b] - COUNTS.objects[a]);
  const shown = [...new Set([...pairs.flatMap((pair) => [pair.actual, pair.predicted]), ...present])].slice(0, MATRIX_CLASSES);
  const names = shown.map((index) => COUNTS.names[index]);
  names.push(...(present.length > shown.length ? ["(other classes)"] : []), "(nothing)");
  const place = (index) => (shown.includes(index) ? shown.indexOf(index) : shown.length), nothing = names.length - 1;
  const matrix = names.map(() => names.map(() => 0));
  for (const index of present) {
    matrix[place(index)][place(index)] += at(hits, index);
    matrix[place(index)][nothing] += COUNTS.objects[index] - at(hits, index);
    matrix[nothing][place(index)] += at(falses, index);
  }
  for (const { actual, predicted, count } of pairs) {
    matrix[place(actual)][place(predicted)] += count;
    matrix[place(actual)][nothing] -= count;
    matrix[nothing][place(predicted)] -= count;
  }
  const heading = (scope, name) => element("th", { scope }, element("span", {}, name));
  const cell = (row, column, count) => {
    if (!count) return element("td");
    const className = row !== column ? "wrong" : row < shown.length ? "right" : "mixed";
    const style = `--shade: ${count / sum(matrix[row])}`, title = `${names[row]} as ${names[column]}`;
    return element("td", { className, style, title }, thousands(count));
  };
  one("#confusion").replaceChildren(
    element("tr", {}, element("th"), ...names.map((name) => heading("col", name))),
    ...matrix.map((counts, row) =>
      element("tr", {}, heading("row", names[row]), ...counts.map((count, column) => cell(row, column, count))),
    ),
  );
}

function drawPictures(level) {
  const hits = totals(COUNTS.image_hits, level), falses = totals(COUNTS.image_falses, level);
  const worst = COUNTS.worst[level], figures = new Map(all("#worst figure").map((figure) => [+figure.dataset.image, figure]));
  const absent = worst.filter((image) => !figures.has(image)).map((image) => COUNTS.ids[image]);
  one("#absent").textContent = !worst.length ? "No image has one." : absent.length ? `This page has no room for ${absent.join(", ")}, which "shardwright view --scores" shows.` : "";
  one("#worst").append(...worst.flatMap((image) => figures.get(image) ?? []));
  for (const figure of figures.values()) {
    figure.hidden = !worst.includes(+figure.dataset.image);
    const image = figure.dataset.image, correct = at(hits, image);
    const counts = { correct, false: at(falses, image), missed: COUNTS.image_objects[image] - correct };
    one("output", figure).value = Object.entries(counts).map(([name, count]) => `${thousands(count)} ${name}`).join(", ");
  }
  // A detection shows up to its level. A missed object shows above that of the detection that finds it.
  for (const box of all("#worst [data-level]")) {
    box.toggleAttribute("hidden", +box.dataset.level >= level === box.matches(".missed"));
  }
}

function draw() {
  const above = COUNTS.thresholds.findIndex((each) => each >= +threshold.value);
  const level = above < 0 ? COUNTS.thresholds.length : above, classes = COUNTS.names.length;
  const hits = totals(COUNTS.hits, level), falses = totals(COUNTS.falses, level);
  const pairs = [...totals(COUNTS.confusions, level)]
    .map(([key, count]) => ({ actual: Math.floor(key / classes), predicted: key % classes, count }))
    .filter((pair) => pair.count)
    .sort((a, b) => b.count - a.count);
  Object.assign(slider, { value: level, ariaValueText: threshold.value });
  drawTotals(hits, falses);
  drawClasses(hits, falses, totals(COUNTS.excused, level));
  drawPairs(pairs);
  drawMatrix(pairs, hits, falses);
  if (one("#worst")) drawPictures(level);
}

slider.addEventListener("input", () => {
  threshold.value = COUNTS.thresholds[slider.value];
  threshold.dispatchEvent(new Event("input", { bubbles: true }));
});
// Counts are kept only for some thresholds, so one that is typed goes up to the next of those.
threshold.addEventListener("change", () => {
  threshold.value = COUNTS.thresholds.find((each) => each >= +threshold.value) ?? threshold.value;
});
for (const button of all("[data-conf]")) button.addEventListener("click", () => setControl(threshold, button.dataset.conf));
for (const button of all("#classes .name button")) {
  button.addEventListener("click", () => setControl(one("#class"), button.closest("tr").dataset.class));
}
drawFromControls(draw);
