const FILTERS = ["split", "label", "reason", "error", "conf", "find", "field", "comparison", "value"];
const TYPING_MS = 200, POLLING_MS = 500;
const tab = one("#tab"), start = one("#start"), gallery = one("#images");
let current, timer, drawn, suggestedFor;

// What the controls ask for now. An answer is shown only while its question is still the current one.
function question() {
  const filters = FILTERS.map((id) => [id, one(`#${id}`)?.value]).filter(([, value]) => value);
  return { filters: Object.fromEntries(filters), keys: one("#only-marked").checked ? JSON.stringify([...marked]) : undefined };
}

async function request(path, values, body) {
  const response = await fetch(`${path}?${new URLSearchParams(values)}`, { method: body ? "POST" : "GET", body }).catch(() => {
    throw new Error("The viewer has stopped. Run `shardwright view` again, and open the address that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const ask = (path, { filters, keys }, first = 0) => request(path, { ...filters, start: first }, keys);

function showFault(text) {
  Object.assign(one("#fault"), { hidden: !text, textContent: text });
}

// The server has escaped all text in what it renders.
async function fetchFigure(number, filters) {
  try {
    const innerHTML = await (await request("figure", { ...filters, number })).text();
    const figure = element("template", { innerHTML }).content.firstElementChild, box = one("[name=mark]", figure);
    box.checked = marked.has(box.value);
    return figure;
  } catch (error) {
    return element("figure", {}, element("p", { className: "warning" }, error.message));
  }
}

function drawImages({ numbers }, { filters }) {
  gallery.replaceChildren(...numbers.map(() => element("figure")));
  return Promise.all(
    [...gallery.children].map(async (holder, at) => {
      const figure = await fetchFigure(numbers[at], filters);
      if (!holder.isConnected) return;
      holder.replaceWith(figure);
      placeLabels(figure);
      drawMarks();
    }),
  );
}

async function load(asked) {
  const isLedger = tab.value === "ledger", size = PAGE_SIZES[tab.value], first = +start.value;
  try {
    const answer = await (await ask(tab.value, asked, first)).json(), { count, waiting, faults } = answer;
    if (asked !== current) return;
    if (first && first >= count && !waiting) return setControl(start, 0);
    Object.assign(asked, { answer, first });
    const range = count > size ? `${thousands(first + 1)}–${thousands(Math.min(first + size, count))} of ` : "";
    const things = `${isLedger ? "line" : "image"}${count === 1 ? "" : "s"}`;
    one("#count").value = `${range}${thousands(count)} ${things}${waiting && ` so far, with ${waiting} read`}`;
    for (const button of all("[data-turn]")) button.disabled = button.dataset.turn < 0 ? !first : first + size >= count;
    showFault(faults.length ? `These results are incomplete. ${faults.join(" ")}` : "");
    // While the dataset is being read, the count grows and the page mostly stays as it is.
    const content = JSON.stringify([asked.filters, answer.numbers, answer.rows, waiting.includes("ledger")]);
    if (content !== drawn) {
      drawn = content;
      if (isLedger) one("#lines tbody").innerHTML = answer.rows;
      else await drawImages(answer, asked);
    }
    if (waiting && asked === current) timer = setTimeout(load, POLLING_MS, asked);
  } catch (error) {
    if (asked !== current) return;
    showFault(error.message);
    one("#count").value = drawn = "";
    for (const list of all("#images, #lines tbody")) list.replaceChildren();
  }
  if (asked === current) gallery.ariaBusy = false;
}

async function suggest(field) {
  suggestedFor = field;
  const values = field ? await request("values", { field }).then((response) => response.json(), () => []) : [];
  one("#values").replaceChildren(...values.map((value) => element("option", { value })));
}

// The enlarged view goes through every page of the images that pass.
sequenceOf = (figure) => {
  const asked = current.answer ? current : undefined, size = PAGE_SIZES.images;
  const place = [...gallery.children].indexOf(figure);
  if (!asked) return [{ count: 1, at: () => figure }, 0];
  const pages = new Map([[asked.first, asked.answer]]);
  const at = async (place) => {
    const first = place - (place % size);
    if (!pages.has(first)) pages.set(first, await (await ask("images", asked, first)).json());
    return fetchFigure(pages.get(first).numbers[place - first], asked.filters);
  };
  return [{ count: asked.answer.count, at }, asked.first + place];
};

addEventListener("click", async ({ target }) => {
  const { tab: name, turn, picture } = target.dataset;
  if (name) setControl(tab, name);
  if (turn) {
    setControl(start, +start.value + turn * PAGE_SIZES[tab.value]);
    one("#filters").scrollIntoView({ block: "nearest" });
  }
  if (picture && current.answer) {
    const numbers = current.answer.pictured[picture]; // a tiled image has several
    enlarge({ count: numbers.length, at: (place) => fetchFigure(numbers[place], {}) }, 0);
  }
  if (target.id === "save-all") {
    target.disabled = true;
    await ask("ids", question()).then(async (response) => save("ids.txt", await response.text()), (error) => showFault(error.message));
    target.disabled = false;
  }
});

drawFromControls((changed) => {
  if (changed?.dataset.layer) return;
  if (changed && changed !== start) start.value = 0;
  const field = one("#field").value;
  if (changed?.id === "field") one("#value").value = "";
  if (field !== suggestedFor) suggest(field);
  one("#comparison").hidden = !field;
  one("#value").hidden = !field || one("#comparison").value === "is missing";
  document.body.classList.toggle("in-ledger", tab.value === "ledger");
  for (const button of all("[data-tab]")) button.ariaPressed = button.dataset.tab === tab.value;
  gallery.ariaBusy = true;
  clearTimeout(timer);
  timer = setTimeout(load, changed?.matches("#find, #value, #conf") ? TYPING_MS : 0, (current = question()));
});
