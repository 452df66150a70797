// The Samples section. The controls write the address, and `show` draws what the address says.
const data = JSON.parse(document.getElementById("data").textContent);
const [form, list, more, count, commands] = ["controls", "list", "more", "count", "commands"].map((id) => document.getElementById(id));
const PAGE = 20;
const FIRST_TAGS = ["broken", "failed", "unusable", "wrong"];
let matches = [];

const answerOf = (sample, name) => Object.hasOwn(sample.answers, name) && { ...sample.answers[name], candidate: name };
const figure = (number) => number.toLocaleString("en");
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// What the address leaves out, or names and this page lacks, gets its default.
function setControls() {
  const view = readView();
  for (const control of form.elements) {
    const value = view.get(control.name) ?? "";
    if (control.value !== value) control.value = value;
    if (control.selectedIndex === -1) control.value = control.dataset.default ?? "";
  }
  return Object.fromEntries(new FormData(form));
}

// How many the whole version has, which may be more than the page holds.
function total({ candidate, benchmark }, filter) {
  const own = data.totals.filter((pair) => pair.candidate === candidate && ["", pair.benchmark].includes(benchmark));
  return own.reduce((sum, pair) => sum + (filter ? pair.tagged[filter] : pair.samples), 0);
}

function inView({ candidate, benchmark, filter }) {
  return data.samples.flatMap((sample) => {
    const own = answerOf(sample, candidate);
    if (!own || !["", sample.benchmark].includes(benchmark) || !["", ...tagsOf(own)].includes(filter)) return [];
    const baseline = ![null, candidate].includes(data.baseline) && answerOf(sample, data.baseline);
    return [{ sample, own, answers: baseline ? [baseline, own] : [own] }];
  });
}

function holds({ sample, answers }, sought) {
  const texts = [sample.id, sample.question, sample.target, ...answers.flatMap((answer) => [answer.output, answer.error])];
  const folded = [sample, ...answers].flatMap((part) => Object.keys(FOLDS).map((key) => part[key]));
  return [...texts, ...folded].some((text) => text?.toLowerCase().includes(sought.toLowerCase()));
}

function rank({ sample, own }, sought) {
  if (sample.id === sought) return -1;
  const place = FIRST_TAGS.findIndex((tag) => tagsOf(own).includes(tag));
  return place === -1 ? FIRST_TAGS.length : place;
}

function describe(view, sought, held) {
  const all = total(view, view.filter);
  const scope = held < all ? `This page holds ${figure(held)} of these ${figure(all)} samples.` : `${figure(all)} ${all === 1 ? "sample" : "samples"}.`;
  count.textContent = sought ? `${scope} Found in ${figure(matches.length)} of them.` : scope;
  const { command } = data.totals.find((pair) => pair.candidate === view.candidate);
  const start = [command, data.flags[view.filter]].filter(Boolean).join(" ");
  const lines = sought ? ["--id", "--search"].map((flag) => `${start} ${flag}=${shellWord(sought)}`) : [start];
  commands.querySelector("pre").textContent = lines.join("\n");
  commands.hidden = held === all && !(sought && !matches.length);
}

function addPage() {
  const shown = list.childElementCount;
  const cards = matches.slice(shown, shown + PAGE).map(({ sample, answers }) => card(sample, answers, data.tags, data.thumbnails));
  list.append(...cards);
  more.hidden = list.childElementCount === matches.length;
  return cards;
}

function show() {
  const view = setControls();
  const sought = view.search.trim();
  const held = inView(view);
  matches = held.filter((match) => holds(match, sought)).sort((a, b) => rank(a, sought) - rank(b, sought));
  for (const option of form.elements.filter.options) {
    option.text = `${data.tags[option.value] ?? "all"} (${figure(total(view, option.value))})`;
  }
  describe(view, sought, held.length);
  list.replaceChildren();
  addPage();
}

function arrive() {
  show();
  if (hasView()) form.closest("section").scrollIntoView();
}

form.addEventListener("input", (event) => {
  // A search is one step in the history, however many letters it has.
  writeView(new FormData(form), { replaces: event.target.name === "search" && readView().has("search") });
  show();
});
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", () => addPage()[0].focus());
addEventListener("hashchange", arrive);
addEventListener("pageshow", arrive);
