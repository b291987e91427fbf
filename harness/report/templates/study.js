const forms = [...document.forms];
// Tells two downloads by one rater from two raters who agree.
const rater = crypto.getRandomValues(new Uint32Array(1))[0].toString(16);

function answerOf(form) {
  const data = new FormData(form);
  if ([...data].length < form.querySelectorAll("fieldset").length) return null;
  const read = ([name, value]) => [name, name === "succeeded" ? value === "yes" : Number(value)];
  return Object.fromEntries([...data].map(read));
}

function showProgress() {
  const done = forms.filter(answerOf).length;
  document.getElementById("progress").textContent = `${done} of ${forms.length} rated.`;
}

function download() {
  const unfinished = forms.find((form) => !answerOf(form));
  if (unfinished && !confirm("Some results are not fully rated. Download the rest anyway?")) {
    unfinished.scrollIntoView();
    return;
  }
  const rated = forms.filter(answerOf).map((form) => [form.dataset.item, answerOf(form)]);
  const answers = Object.fromEntries(rated);
  const content = JSON.stringify({ study: STUDY, rater, saved: Date.now(), answers });
  const href = URL.createObjectURL(new Blob([content], { type: "application/json" }));
  element("a", { href, download: `answers-${rater}.json` }).click();
}

forms.forEach((form, index) => new Player(form.querySelector(".player")).show(PANES[index]));
document.addEventListener("change", showProgress);
document.getElementById("download").addEventListener("click", download);
showProgress();
