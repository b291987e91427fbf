function sortKey(cell, numeric) {
  const text = cell.textContent;
  if (numeric) return parseFloat(text.replace(/[(\[,]/g, "").replace("inf", "Infinity"));
  return text === "–" ? NaN : text;
}

function sortBy(header) {
  const numeric = header.classList.contains("number");
  const previous = header.getAttribute("aria-sort");
  const descending = previous ? previous === "ascending" : header.textContent.endsWith("↑");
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
  menu.append(...[...new Set(names)].map((name) => new Option(name, name)));
}

// Each menu keeps its choice when the other changes, even if no cell has both.
document.querySelectorAll(".clip").forEach((clip, index) => {
  const [protector, setting] = clip.querySelectorAll("select");
  const player = new Player(clip.querySelector(".player"));
  const update = () => {
    const { panes, message } = CHOICES[index].find(
      (choice) => choice.protector === protector.value && choice.setting === setting.value,
    ) ?? { panes: [], message: "This protector was not run in this setting." };
    player.show(panes, message);
  };
  offer(protector, CHOICES[index].map((choice) => choice.protector));
  offer(setting, CHOICES[index].map((choice) => choice.setting));
  clip.querySelector(".menus").addEventListener("change", update);
  // After Back, a browser may put the menus as they were, once this script has run.
  addEventListener("pageshow", () => setTimeout(update));
  update();
});
