const LETTER = 12, ZOOM = 3, MOST_LABELS = 150, MOST_COVERED = 0.1;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `600 ${LETTER}px system-ui, sans-serif` });

function sharedArea(a, b) {
  const width = Math.min(a.x + a.width, b.x + b.width) - Math.max(a.x, b.x);
  const height = Math.min(a.y + a.height, b.y + b.height) - Math.max(a.y, b.y);
  return Math.max(width, 0) * Math.max(height, 0);
}

// A label goes above its box, below it or inside it, wherever it hides no other label and little of any box.
// One that has no such place shows when its box is pointed at, or once the picture is large enough.
function labelPicture(picture, pixel) {
  const view = picture.viewBox.baseVal, height = (LETTER + 3) * pixel, taken = [];
  const boxes = all(".box:not([hidden], .dim)", picture).map((node) => {
    const [x, y, width, height] = ["x", "y", "width", "height"].map((name) => +node.firstChild.getAttribute(name));
    return { node, x, y, width, height };
  });
  picture.style.setProperty("--px", pixel);
  for (const node of all(".labelled", picture)) node.classList.remove("labelled");
  for (const box of boxes) {
    const text = box.node.lastChild, width = ruler.measureText(text.textContent).width * pixel;
    const x = Math.max(view.x, Math.min(box.x, view.x + view.width - width));
    const places = [box.y - height, box.y + box.height, box.y].map((y) => ({ x, y, width, height }));
    const isFree = (place) =>
      sharedArea(place, view) > 0.95 * width * height &&
      taken.every((other) => !sharedArea(place, other)) &&
      boxes.every((other) => sharedArea(place, other) <= MOST_COVERED * other.width * other.height);
    const free = taken.length < MOST_LABELS && sharedArea(box, view) > 0 && places.find(isFree);
    text.setAttribute("x", x);
    text.setAttribute("y", Math.max((free || places[0]).y, view.y) + LETTER * pixel);
    if (free) {
      taken.push(free);
      box.node.classList.add("labelled");
    }
  }
}

function placeLabels(within = document) {
  const shown = all(".picture", within).filter((picture) => picture.getClientRects().length);
  const pixels = shown.map((picture) => 1 / picture.getScreenCTM().a); // all measured before any is changed
  shown.forEach((picture, at) => labelPicture(picture, pixels[at]));
}

const viewer = one("#viewer");
let enlarged;

function enlarge(figure) {
  enlarged = figure;
  one("figure", viewer).replaceChildren(...figure.cloneNode(true).childNodes);
  one(".enlarge", viewer).ariaLabel = "Zoom";
  viewer.showModal();
  placeLabels(viewer);
}

function step(by) {
  const figures = [...enlarged.parentElement.children].filter((figure) => !figure.hidden);
  enlarge(figures.at((figures.indexOf(enlarged) + by) % figures.length));
  if (!viewer.contains(document.activeElement)) one(".enlarge", viewer).focus();
}

function zoom(picture, click) {
  const [width, height] = ["width", "height"].map((name) => +one("image", picture).getAttribute(name));
  const pointed = new DOMPoint(click.clientX, click.clientY).matrixTransform(picture.getScreenCTM().inverse());
  const { x, y } = click.detail ? pointed : { x: width / 2, y: height / 2 }; // a key has no place
  const share = picture.viewBox.baseVal.width < 0.9 * width ? 1 : 1 / ZOOM;
  const start = (at, side) => Math.max(0, Math.min(at, side)) * (1 - share);
  picture.setAttribute("viewBox", [start(x, width), start(y, height), width * share, height * share].join(" "));
  placeLabels(viewer);
}

addEventListener("click", (click) => {
  const button = click.target.closest("button");
  if (click.target === viewer) viewer.close();
  else if (button?.dataset.step) step(+button.dataset.step);
  else if (button?.matches("#viewer .enlarge")) zoom(one(".picture", button), click);
  else if (button?.matches(".enlarge")) enlarge(button.closest("figure"));
});
addEventListener("keydown", ({ key }) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (by && viewer.open) step(by);
});
addEventListener("resize", () => placeLabels());
viewer.addEventListener("close", () => one(".enlarge", enlarged).focus());
