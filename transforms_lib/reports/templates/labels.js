const LETTER = 12, MOST_TRIED = 300, MOST_LABELS = 150, MOST_COVERED = 0.1;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `600 ${LETTER}px system-ui, sans-serif` });

function sharedArea(a, b) {
  const width = Math.min(a.x + a.width, b.x + b.width) - Math.max(a.x, b.x);
  const height = Math.min(a.y + a.height, b.y + b.height) - Math.max(a.y, b.y);
  return Math.max(width, 0) * Math.max(height, 0);
}

const boundsOf = (node) => Object.fromEntries(["x", "y", "width", "height"].map((name) => [name, +node.getAttribute(name)]));
const pixelOf = (picture) => 1 / picture.getScreenCTM().a;
const pointIn = (picture, x, y) => new DOMPoint(x, y).matrixTransform(picture.getScreenCTM().inverse());

// The part of the image that is on the screen.
function viewOf(picture) {
  const { left, top, right, bottom } = picture.getBoundingClientRect(), frame = boundsOf(one(".frame", picture));
  const first = pointIn(picture, left, top), last = pointIn(picture, right, bottom);
  const x = Math.max(first.x, frame.x), y = Math.max(first.y, frame.y);
  return { x, y, width: Math.min(last.x, frame.x + frame.width) - x, height: Math.min(last.y, frame.y + frame.height) - y };
}

// The place of a label that is to start at a point, moved so that it stays in view.
function placeOf(text, x, y, view, pixel) {
  const width = ruler.measureText(text.textContent).width * pixel;
  return { x: Math.max(view.x, Math.min(x, view.x + view.width - width)), y, width, height: (LETTER + 3) * pixel };
}

function put(text, place, pixel) {
  text.setAttribute("x", place.x);
  text.setAttribute("y", place.y + LETTER * pixel);
}

// A label goes above its box, below it or inside it, wherever it hides no other label and little of any box.
// One that has no such place shows when its box is pointed at, or once the picture is large enough. Errors go first.
function labelPicture(picture, view, pixel) {
  const height = (LETTER + 3) * pixel, taken = [], isUrgent = (box) => box.node.matches(".false, .missed");
  const hiddenLayer = document.body.matches(".no-detections") ? ".found" : ".scored .stored";
  const boxes = all(`.box:not([hidden], .dim, .region, ${hiddenLayer})`, picture)
    .map((node) => ({ node, ...boundsOf(node.firstChild) }))
    .filter((box) => sharedArea(box, view) > 0)
    .sort((a, b) => isUrgent(b) - isUrgent(a));
  picture.style.setProperty("--px", pixel);
  for (const node of all(".labelled", picture)) node.classList.remove("labelled");
  for (const box of boxes.slice(0, MOST_TRIED)) {
    const text = box.node.lastChild, place = placeOf(text, box.x, box.y, view, pixel);
    const isFree = (place) =>
      sharedArea(place, view) > 0.95 * place.width * height &&
      taken.every((other) => !sharedArea(place, other)) &&
      boxes.every((other) => sharedArea(place, other) <= MOST_COVERED * other.width * other.height);
    const free = taken.length < MOST_LABELS && [box.y - height, box.y + box.height, box.y].map((y) => ({ ...place, y })).find(isFree);
    if (free) {
      put(text, free, pixel);
      taken.push(free);
      box.node.classList.add("labelled");
    }
  }
}

function placeLabels(within = document) {
  const shown = all(".picture", within).filter((picture) => picture.getClientRects().length);
  const measures = shown.map((picture) => [viewOf(picture), pixelOf(picture)]); // all before any is changed
  shown.forEach((picture, at) => labelPicture(picture, ...measures[at]));
}

// A name that has no place of its own follows the pointer.
for (const name of ["pointerover", "pointermove"]) {
  addEventListener(name, ({ target, clientX, clientY }) => {
    const box = target.closest?.(".box:not(.labelled)");
    if (!box) return;
    const picture = box.closest(".picture"), view = viewOf(picture), pixel = pixelOf(picture);
    const { x, y } = pointIn(picture, clientX + 6, clientY - 2 * LETTER);
    put(box.lastChild, placeOf(box.lastChild, x, Math.max(y, view.y), view, pixel), pixel);
  });
}
addEventListener("resize", () => placeLabels());
