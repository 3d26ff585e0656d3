// Every text from the collection enters the page through textContent, never as markup.
const byId = (id) => document.getElementById(id);
const { documents, grid, start } = JSON.parse(byId("data").textContent);
const [picker, method, budget, box] = ["document", "method", "budget", "tokens"].map(byId);
let shown, spans, standIns, chosen;

const nameOf = (token) => (shown.texts ? `“${shown.texts[token]}”` : `token ${token}`);
const isPatch = (token) =>
  grid && spans.length >= grid.first + grid.rows * grid.columns &&
  token >= grid.first && token < grid.first + grid.rows * grid.columns;

function open() {
  shown = documents[picker.selectedIndex];
  spans = shown.shares.map(() => document.createElement("span"));
  const patches = document.createElement("div");
  patches.className = "grid";
  patches.style.gridTemplateColumns = grid && `repeat(${grid.columns}, 1fr)`;
  box.replaceChildren();
  spans.forEach((span, token) => {
    span.onpointerenter = span.onclick = () => choose(token);
    if (isPatch(token)) {
      if (!patches.parentNode) box.append(patches);
      return patches.append(span);
    }
    const text = shown.texts ? shown.texts[token] : String(token);
    const isPiece = text.startsWith("##") && text.length > 2;
    span.classList.toggle("piece", isPiece);
    span.textContent = isPiece ? text.slice(2) : text;
    box.append(span);
  });
  chosen = null;
  cut();
}

// Each token's stand-in is itself if it is kept, its heir's stand-in if merged, and else null.
function cut() {
  const { order, heirs, counts } = shown[method.value];
  const count = counts[budget.value - 1];
  standIns = [];
  for (let step = order.length - 1; step >= 0; step--) {
    const isKept = step >= order.length - count;
    standIns[order[step]] = isKept ? order[step] : heirs ? standIns[heirs[step]] : null;
  }
  spans.forEach((span, token) => span.classList.toggle("gone", standIns[token] !== token));
  byId("share").textContent = `${budget.value}%`;
  byId("count").textContent = `This document keeps ${count} of its ${order.length} vectors.`;
  choose(chosen);
}

function choose(token) {
  chosen = token;
  const standIn = token === null ? null : standIns[token];
  const mates = standIn === null ? [] : standIns.flatMap((to, other) => (to === standIn ? [other] : []));
  const isMate = new Set(mates.length > 1 ? mates : []);
  spans.forEach((span, other) => {
    span.classList.toggle("mate", isMate.has(other));
    span.classList.toggle("chosen", other === token);
  });
  if (token === null) {
    byId("detail").textContent = "Choose a token to see its fate, its error and its cell share.";
    return;
  }
  const others = mates.filter((other) => other !== token);
  const named = others.slice(0, 6).map(nameOf).join(", ") + (others.length > 6 ? ` and ${others.length - 6} more` : "");
  const fate = standIn === null ? "is removed" : others.length ? `is merged with ${named}` : "is kept";
  const error = shown.errors[token] === null ? "It is the last to stay" : `Error ${shown.errors[token].toExponential(1)}`;
  byId("detail").textContent =
    `${nameOf(token)} ${fate}. ${error}; cell share ${(100 * shown.shares[token]).toFixed(2)}%.`;
}

box.onkeydown = (event) => {
  const row = isPatch(chosen) ? grid.columns : 10;
  const moves = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: row, ArrowUp: -row, Home: -Infinity, End: Infinity };
  if (!(event.key in moves)) return;
  event.preventDefault();
  choose(Math.max(0, Math.min(spans.length - 1, (chosen ?? -1) + moves[event.key])));
  spans[chosen].scrollIntoView({ block: "nearest" });
};
for (const link of document.querySelectorAll("a[data-place]")) {
  link.onclick = () => {
    picker.value = link.dataset.place;
    open();
  };
}
picker.append(...documents.map(({ id, place }) => new Option(id, place)));
picker.onchange = open;
method.onchange = budget.oninput = cut;
budget.value = start;
open();
