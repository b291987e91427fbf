function sortKey(cell, numeric) {
  if (!numeric) return cell.textContent;
  return Number(cell.dataset.value?.replace("inf", "Infinity"));
}

function sortBy(header) {
  const numeric = header.classList.contains("number");
  const previous = header.getAttribute("aria-sort");
  const descending = previous ? previous === "ascending" : header.dataset.better === "higher";
  for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const body = header.closest("table").tBodies[0];
  const rows = [...body.rows].map((row) => [sortKey(row.cells[header.cellIndex], numeric), row]);
  rows.sort(([a], [b]) => {
    // A missing figure goes last, whichever way the rest run.
    if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
    const order = numeric ? (a > b) - (a < b) : a.localeCompare(b, "en", { numeric: true });
    return descending ? -order : order;
  });
  body.append(...rows.map(([, row]) => row));
}

document.addEventListener("click", (event) => {
  const header = event.target.closest("th");
  if (header) sortBy(header);
});

function offer(menu, names) {
  const chosen = menu.value;
  menu.replaceChildren(...[...new Set(names)].map((name) => new Option(name, name)));
  if (names.includes(chosen)) menu.value = chosen;
}

document.querySelectorAll(".clip").forEach((clip, index) => {
  const [protector, setting] = clip.querySelectorAll("select");
  const player = new Player(clip.querySelector(".player"));
  const update = () => {
    const choices = CHOICES[index].filter((choice) => choice.protector === protector.value);
    offer(setting, choices.map((choice) => choice.setting));
    player.show(choices.find((choice) => choice.setting === setting.value).panes);
  };
  offer(protector, CHOICES[index].map((choice) => choice.protector));
  clip.querySelector(".menus").addEventListener("change", update);
  update();
});
