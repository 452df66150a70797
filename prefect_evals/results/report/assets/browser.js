"use strict";
// All text enters the page as text nodes, never as markup.
const byId = (id) => document.getElementById(id);
const { baseline, candidates, samples } = JSON.parse(byId("data").textContent);
const PAGE = 20;
let matches = [];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child !== null));
  return made;
}

const answerOf = (sample, name) => (Object.hasOwn(sample.answers, name) ? sample.answers[name] : null);

// Each text as nodes, with the words outside their longest common subsequence marked.
function marked(first, second) {
  const words = (text) => text.match(/\s+|[\p{Script=Han}]|[\p{L}\p{M}\p{N}]+|[^]/gu) ?? [];
  const [a, b] = [words(first), words(second)];
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const [left, right] = [[], []];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (a[i] === b[j]) {
      left.push(a[i++]);
      right.push(b[j++]);
    } else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) {
      left.push(element("del", "", a[i++]));
    } else {
      right.push(element("ins", "", b[j++]));
    }
  }
  return [left, right];
}

function answerBox(name, answer, nodes) {
  const scores = Object.entries(answer.scores).map(([metric, score]) => `${metric} ${+score.toFixed(4)}`);
  const facts = element("span", "", [...scores, answer.repeat].filter(Boolean).join(" · "));
  const tags = answer.marks.map((mark) => element("span", `tag ${mark}`, mark));
  const text = answer.output ? element("pre", "", ...nodes) : element("p", "hint", "no text");
  const steps = answer.transcript && element("details", "steps", element("summary", "", "steps"), element("pre", "", answer.transcript));
  if (steps) steps.open = !answer.output;
  return element("div", "", element("h4", "", name, facts, ...tags), text, steps, answer.error && element("pre", "error", answer.error));
}

function card(sample) {
  const names = [baseline, byId("candidate").value].filter((name) => name !== null && answerOf(sample, name));
  const texts = names.map((name) => sample.answers[name].output ?? "");
  const nodes = texts.length > 1 ? marked(...texts) : [texts];
  const target = sample.target && element("span", "", `target: ${sample.target.slice(-200)}`);
  const prompt = sample.prompt && element("details", "", element("summary", "", "prompt"), element("pre", "", sample.prompt));
  const boxes = names.map((name, index) => answerBox(name, sample.answers[name], nodes[index]));
  const heading = element("h4", "", `${sample.benchmark} · ${sample.id}`, target);
  return element("article", "", heading, element("pre", "record", sample.input), prompt, element("div", "answers", ...boxes));
}

function showMore() {
  const shown = byId("list").childElementCount;
  byId("list").append(...matches.slice(shown, shown + PAGE).map(card));
  byId("more").hidden = shown + PAGE >= matches.length;
}

function filter() {
  const [name, benchmark, mark] = ["candidate", "benchmark", "mark"].map((id) => byId(id).value);
  const sought = byId("search").value.toLowerCase();
  matches = samples.filter((sample) => {
    const answers = [answerOf(sample, name), answerOf(sample, baseline)];
    const texts = [sample.id, sample.input, sample.prompt, sample.target, ...answers.flatMap((each) => [each?.output, each?.error, each?.transcript])];
    const hasMark = !mark || answers.some((each) => each?.marks.includes(mark));
    const isSought = texts.some((text) => text?.toLowerCase().includes(sought));
    return answers.some(Boolean) && [sample.benchmark, ""].includes(benchmark) && hasMark && isSought;
  });
  byId("count").textContent = `${matches.length.toLocaleString("en")} of this page's samples match.`;
  byId("list").replaceChildren();
  showMore();
}

byId("candidate").append(...candidates.map((name) => new Option(name, name)));
byId("benchmark").append(...[...new Set(samples.map((sample) => sample.benchmark))].map((name) => new Option(name, name)));
document.querySelector(".controls").addEventListener("input", filter);
byId("more").addEventListener("click", showMore);
filter();
