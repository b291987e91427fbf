const forms = [...document.forms];
const byId = (id) => document.getElementById(id);
const STORE = `study-${STUDY}`;

// A rater's id tells two downloads by one person from two people who agree.
function newSession() {
  const rater = crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
  return { rater, choices: {}, finished: false };
}

function storedSession() {
  try {
    return JSON.parse(localStorage.getItem(STORE));
  } catch {
    return null;
  }
}

let session = storedSession() ?? newSession();

function update(changes) {
  session = { ...session, ...changes };
  let warning = "";
  try {
    localStorage.setItem(STORE, JSON.stringify(session));
  } catch {
    warning = " This browser cannot keep your answers, so do not reload the page.";
  }
  show(warning);
}

// After a download the questions are hidden, so that the next person cannot answer under this id.
function show(warning = "") {
  for (const form of forms) {
    const chosen = session.choices[form.dataset.item] ?? {};
    for (const radio of form.querySelectorAll("[type=radio]")) {
      radio.checked = chosen[radio.name] === radio.value;
    }
  }
  byId("rating").hidden = session.finished;
  byId("finished").hidden = !session.finished;
  const done = forms.filter(answerOf).length;
  byId("progress").textContent = `${done} of ${forms.length} rated.${warning}`;
}

function startAfresh() {
  if (!confirm("This erases the answers on this page. Is their file saved, or are they unwanted?")) return;
  byId("resumed").hidden = true;
  update(newSession());
}

function answerOf(form) {
  const data = new FormData(form);
  if ([...data].length < form.querySelectorAll("fieldset").length) return null;
  const read = ([name, value]) => [name, name === "succeeded" ? value === "yes" : Number(value)];
  return Object.fromEntries([...data].map(read));
}

function download() {
  const unfinished = forms.filter((form) => !answerOf(form));
  const numbers = unfinished.map((form) => forms.indexOf(form) + 1).join(", ");
  if (unfinished.length === forms.length) {
    alert("No result is fully rated yet, so there is nothing to download.");
    unfinished[0].scrollIntoView();
    return;
  }
  if (numbers && !confirm(`Not fully rated, and so left out: ${numbers}. Download the rest anyway?`)) {
    unfinished[0].scrollIntoView();
    return;
  }
  const rated = forms.filter(answerOf).map((form) => [form.dataset.item, answerOf(form)]);
  const answers = Object.fromEntries(rated);
  const { rater } = session;
  const content = JSON.stringify({ study: STUDY, rater, saved: Date.now(), answers });
  const href = URL.createObjectURL(new Blob([content], { type: "application/json" }));
  element("a", { href, download: `answers-${rater}.json` }).click();
  update({ finished: true });
}

forms.forEach((form, index) => new Player(form.querySelector(".player")).show(PANES[index]));
for (const form of forms) {
  form.addEventListener("change", () => {
    const chosen = Object.fromEntries(new FormData(form));
    update({ choices: { ...session.choices, [form.dataset.item]: chosen } });
  });
}
byId("download").addEventListener("click", download);
byId("correct").addEventListener("click", () => update({ finished: false }));
byId("next").addEventListener("click", startAfresh);
byId("restart").addEventListener("click", startAfresh);
// Another tab on the same study follows this one, rather than overwriting it later.
addEventListener("storage", () => {
  session = storedSession() ?? session;
  show();
});
byId("resumed").hidden = !Object.keys(session.choices).length;
show();
