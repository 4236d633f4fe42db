// The enlarged view. It has an entry in the history, so that the browser's Back closes it.
const CLICK_ZOOM = 3, MOST_SCREEN_PIXELS = 40, LEAST_DRAG = 4, PAN_STEP = 80;
const viewer = one("#viewer"), stage = one("figure", viewer), pointers = new Map();
const enlargedPicture = () => one(".picture", stage);
let shownAt, sequence, opener, labelling, dragged;

// What Previous and Next go through: a count, a function that gives the figure at a place, and this one's place.
let sequenceOf = (figure) => {
  const figures = [...figure.parentElement.children].filter((each) => each === figure || !each.hidden);
  return [{ count: figures.length, at: (place) => figures[place] }, figures.indexOf(figure)];
};

async function enlarge(figures, place) {
  [sequence, shownAt] = [figures, place];
  const figure = await figures.at(place);
  if (sequence !== figures || shownAt !== place) return; // another was asked for meanwhile
  const copy = figure.cloneNode(true);
  stage.className = figure.className;
  stage.replaceChildren(...copy.childNodes);
  one("#place").value = `${thousands(place + 1)} of ${thousands(figures.count)}`;
  if (!viewer.open) {
    opener = document.activeElement;
    if (!history.state?.enlarged) history.pushState({ ...history.state, enlarged: true }, "");
    viewer.showModal();
  }
  if (!viewer.contains(document.activeElement)) one("[autofocus]", viewer).focus();
  const picture = enlargedPicture();
  if (!picture) return;
  picture.parentElement.ariaLabel = "Zoom";
  if (picture.dataset.full) {
    const thumbnail = one("image", picture), full = thumbnail.cloneNode();
    full.setAttribute("href", picture.dataset.full);
    full.classList.add("full");
    thumbnail.after(full);
  }
  zoom(0);
  placeLabels(viewer);
}

const step = (by) => enlarge(sequence, (shownAt + by + sequence.count) % sequence.count);

// Shows a share of the image's sides, round a point, as nearly as the image's edges allow.
function look(share, centreX, centreY) {
  const picture = enlargedPicture(), frame = boundsOf(one(".frame", picture)), screen = picture.getBoundingClientRect();
  const fitted = Math.min(screen.width / frame.width, screen.height / frame.height);
  share = Math.min(1, Math.max(share, fitted / MOST_SCREEN_PIXELS));
  const scale = fitted / share, inside = (centre, start, side, shown) =>
    shown >= side ? start + side / 2 : Math.max(start + shown / 2, Math.min(centre, start + side - shown / 2));
  const x = inside(centreX, frame.x, frame.width, screen.width / scale), y = inside(centreY, frame.y, frame.height, screen.height / scale);
  const width = frame.width * share, height = frame.height * share;
  picture.setAttribute("viewBox", [x - width / 2, y - height / 2, width, height].join(" "));
  picture.style.setProperty("--px", 1 / scale);
  picture.classList.toggle("zoomed", share < 0.999);
  picture.classList.toggle("magnified", scale > 4);
  one("#scale").value = `${Math.round(100 * scale)}%`;
  clearTimeout(labelling);
  labelling = setTimeout(() => placeLabels(viewer), 60);
}

function looking() {
  const picture = enlargedPicture(), { x, y, width, height } = picture.viewBox.baseVal;
  return { share: width / boundsOf(one(".frame", picture)).width, x: x + width / 2, y: y + height / 2 };
}

// A point of the screen stays where it is. A factor of 0 shows the whole image.
function zoom(factor, clientX, clientY) {
  const { share, x, y } = looking();
  const fixed = clientX === undefined ? { x, y } : pointIn(enlargedPicture(), clientX, clientY);
  look(share / factor, x, y);
  const ratio = looking().share / share;
  look(share * ratio, fixed.x + (x - fixed.x) * ratio, fixed.y + (y - fixed.y) * ratio);
}

function pan(across, down) {
  const { share, x, y } = looking(), pixel = pixelOf(enlargedPicture());
  look(share, x + across * pixel, y + down * pixel);
}

function lookAt(closeUp) {
  const { x, y, width, height } = one("svg", closeUp).viewBox.baseVal, frame = boundsOf(one(".frame", stage));
  look(2 * Math.max(width / frame.width, height / frame.height), x + width / 2, y + height / 2);
}

addEventListener("click", async (click) => {
  const button = click.target.closest("button");
  if (click.target === viewer && !dragged) viewer.close();
  else if (button?.dataset.step) step(+button.dataset.step);
  else if (button?.dataset.zoom) zoom(+button.dataset.zoom);
  else if (button?.matches("#viewer .enlarge")) {
    const factor = enlargedPicture().matches(".zoomed") ? 0 : CLICK_ZOOM;
    if (!click.detail) zoom(factor); // a key has no place
    else if (!dragged) zoom(factor, click.clientX, click.clientY);
  } else if (button?.matches(".enlarge, .close-ups button")) {
    if (!viewer.contains(button)) await enlarge(...sequenceOf(button.closest("figure")));
    if (!button.matches(".enlarge")) lookAt(button);
  }
});

addEventListener("pointerdown", (down) => {
  if (!pointers.size) dragged = false;
  if (!down.button && down.target.closest("#viewer .enlarge")) pointers.set(down.pointerId, down);
});
addEventListener("pointermove", (move) => {
  const last = pointers.get(move.pointerId), other = [...pointers.values()].find((each) => each !== last);
  const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  if (!last || (!dragged && distance(last, move) < LEAST_DRAG)) return;
  dragged = true;
  if (other) zoom(distance(move, other) / (distance(last, other) || 1), other.clientX, other.clientY);
  else pan(last.clientX - move.clientX, last.clientY - move.clientY);
  pointers.set(move.pointerId, move);
});
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, ({ pointerId }) => pointers.delete(pointerId));
stage.addEventListener("dragstart", (drag) => drag.preventDefault());
stage.addEventListener("wheel", (wheel) => {
  if (!wheel.target.closest(".enlarge")) return;
  wheel.preventDefault();
  const pixels = wheel.deltaY * (wheel.deltaMode ? 30 : 1);
  zoom(Math.exp(-pixels / (wheel.ctrlKey ? 100 : 400)), wheel.clientX, wheel.clientY);
}, { passive: false });

addEventListener("keydown", (press) => {
  if (!viewer.open || press.altKey || press.ctrlKey || press.metaKey) return;
  const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[press.key] ?? [];
  const factor = { "+": 2, "=": 2, "-": 0.5, 0: 0 }[press.key];
  if (across && !press.shiftKey) step(across);
  else if (across || down) pan(across * PAN_STEP, down * PAN_STEP);
  else if (factor !== undefined) zoom(factor);
  else return;
  press.preventDefault();
});

viewer.addEventListener("close", () => {
  if (viewer.open) return; // it has been opened again since
  sequence = undefined;
  opener?.focus();
  if (history.state?.enlarged) history.back();
});
addEventListener("popstate", () => history.state?.enlarged || viewer.close());
if (history.state?.enlarged) history.replaceState({ ...history.state, enlarged: false }, ""); // after a reload
