const all = (selector) => [...document.querySelectorAll(selector)];
const on = (selector, event, handle) => all(selector).forEach((node) => node.addEventListener(event, () => handle(node)));

on("[data-layer]", "change", (box) => document.body.classList.toggle(`no-${box.dataset.layer}`, !box.checked));
on(".gallery svg", "click", (picture) => picture.parentElement.classList.toggle("enlarged"));
on("#split", "change", (split) => {
  for (const figure of all("#gallery figure")) figure.hidden = split.value !== "" && figure.dataset.split !== split.value;
});
on("#more", "click", (button) => {
  document.querySelector(".brief").classList.remove("brief");
  button.hidden = true;
});
on("#reason, #find", "input", () => {
  const reason = document.getElementById("reason").value, text = document.getElementById("find").value.toLowerCase();
  const matches = (node) => reason === "" || node.dataset.reason === reason;
  const rows = all("#lines tbody tr");
  for (const row of rows) row.hidden = !matches(row) || !row.textContent.toLowerCase().includes(text);
  for (const figure of all("#noted figure")) figure.hidden = ![...figure.querySelectorAll("[data-reason]")].some(matches);
  document.getElementById("matching").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
});
