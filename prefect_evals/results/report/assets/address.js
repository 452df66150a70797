// The address is the only record of the view, so a copy, a reload and Back all show the same one.
const VIEW_PREFIX = "#samples?";

const hasView = () => location.hash.startsWith(VIEW_PREFIX);

const readView = () => new URLSearchParams(hasView() ? location.hash.slice(VIEW_PREFIX.length) : "");

function writeView(view, { replaces }) {
  const chosen = new URLSearchParams([...view].filter(([, value]) => value));
  history[replaces ? "replaceState" : "pushState"](null, "", VIEW_PREFIX + chosen);
}
