// One sample, as `samples.py` describes it. All text enters the page as text nodes, never as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

// Each text as nodes, with the words outside their longest common subsequence marked.
function withChangesMarked(first, second) {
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

// What a card keeps folded, by its key in a sample or an answer.
const FOLDS = { reasoning: "reasoning", transcript: "steps", prompt: "prompt", input: "record" };

const tagsOf = (answer) => [...(answer.wrong ? ["wrong"] : []), ...answer.marks.map((mark) => mark.replace(" ", "_"))];

function folds(part) {
  return Object.keys(FOLDS).filter((key) => part[key]).map((key) => {
    const details = element("details", key, element("summary", "", FOLDS[key]), element("pre", "", part[key]));
    details.open = key === "transcript" && !part.output;
    return details;
  });
}

const labelled = (className, label, text) => text && element("p", className, element("b", "", `${label} `), text);

function answerBox(answer, nodes, tagWords) {
  const tags = tagsOf(answer).map((tag) => element("span", `tag ${tag}`, tagWords[tag]));
  const scores = Object.entries(answer.scores).map(([metric, score]) => `${metric} ${+score.toFixed(4)}`);
  const facts = element("span", "facts", [...scores, answer.repeat].filter(Boolean).join(" · "));
  return element(
    "div",
    "",
    element("h4", "", answer.candidate, ...tags, facts),
    answer.output ? element("pre", "output", ...nodes) : !answer.error && element("p", "hint", "no text"),
    answer.error && element("pre", "error", answer.error),
    labelled("read-as", "Read as", answer.read_as),
    ...folds(answer),
  );
}

function thumbnail(reference, thumbnails) {
  if (!thumbnails[reference]) return element("p", "hint", `The page has no room or copy for ${reference}, in the store.`);
  return Object.assign(element("img", ""), { src: thumbnails[reference], alt: "The sample's image", title: reference });
}

function card(sample, answers, tagWords, thumbnails) {
  const texts = answers.map((answer) => answer.output ?? "");
  const nodes = texts.length > 1 && texts.every(Boolean) ? withChangesMarked(...texts) : texts.map((text) => [text]);
  const article = element(
    "article",
    "",
    sample.images && element("div", "images", ...sample.images.map((image) => thumbnail(image, thumbnails))),
    element("p", "question", sample.question),
    labelled("target", "Target", sample.target),
    element("div", "answers", ...answers.map((answer, index) => answerBox(answer, nodes[index], tagWords))),
    element("footer", "", element("span", "", `${sample.benchmark} · `, element("code", "id", sample.id)), ...folds(sample)),
  );
  article.tabIndex = -1;
  return article;
}
