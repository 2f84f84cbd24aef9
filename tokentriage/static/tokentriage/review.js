import { colour, draw, onEveryTheme } from "./charts.js";

const { next, progress, csrf } = document.getElementById("review").dataset;
const ANSWERS = { right: true, wrong: false, skip: null };
const KEYS = { y: "right", n: "wrong", s: "skip", u: "undo" };
const byId = (id) => document.getElementById(id);
const percent = (share) => `${(share * 100).toFixed(1)}%`;

const held = []; // The pair on the screen, and the one fetched ahead.
const answered = [];
let standing = null;
let work = Promise.resolve();
let progressTimer;

async function call(address, method = "GET", content = undefined) {
  const headers = { "content-type": "application/json", "x-csrftoken": csrf };
  const response = await fetch(address, { method, headers, body: JSON.stringify(content) });
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? `Error ${response.status}.`);
  return response.status === 204 ? null : response.json();
}

// Calls go one after another, so that labels, undos and draws reach the server in the order that they were made.
function inTurn(step) {
  work = work.then(step).catch((error) => {
    byId("problem").textContent = `Your last answer may not have been saved: ${error.message} Reload the page.`;
    byId("problem").hidden = false;
  });
}

function write(element, pieces) {
  const mark = (text) => Object.assign(document.createElement("mark"), { textContent: text });
  element.replaceChildren(...pieces.map(([text, differs]) => (differs ? mark(text) : text)));
}

function show(isSettled = false) {
  const [pair] = held;
  byId("pair").hidden = !pair;
  byId("done").hidden = Boolean(pair) || !isSettled;
  for (const button of document.querySelectorAll("[data-action]")) {
    button.disabled = button.dataset.action === "undo" ? !answered.length : !pair;
  }
  if (!pair || byId("pair").dataset.id === String(pair.id)) return;
  byId("pair").dataset.id = pair.id;
  write(byId("question"), pair.differences.question);
  write(byId("cached-question"), pair.differences.cached_question);
  byId("answer").textContent = pair.cached_answer;
  byId("answer").scrollTop = 0;
  byId("audit").hidden = !pair.is_audit;
  Object.assign(byId("suggestion"), { hidden: pair.suggestion === null, open: false });
  byId("suggestion").lastElementChild.textContent = `Model-labelled as ${pair.suggestion ? "right" : "wrong"}. This does not count.`;
}

async function refill() {
  while (held.length < 2) {
    const unsent = answered.filter((given) => !given.label).map((given) => given.pair);
    const besides = [...held, ...unsent].map((pair) => pair.id).slice(0, 10);
    const pair = await call(besides.length ? `${next}&besides=${besides}` : next);
    if (!pair) break;
    if (!held.some((other) => other.id === pair.id)) held.push(pair);
    show();
  }
  show(true);
  showProgress(3);
}

function act(action) {
  if (action === "undo" && answered.length) {
    const given = answered.pop();
    held.unshift(given.pair);
    byId("last").textContent = "Undone.";
    inTurn(() => call(`/tt/api/v1/labels/${given.label.id}`, "DELETE").then(() => showProgress(3)));
  } else if (action in ANSWERS && held.length) {
    const given = { pair: held.shift() };
    answered.push(given);
    inTurn(async () => {
      given.label = await call("/tt/api/v1/labels", "POST", { pair: given.pair.id, correct: ANSWERS[action] });
      const said = action === "skip" ? "skipped" : `labelled ${action}`;
      byId("last").textContent = `The last pair was ${said}. Its score was ${given.label.similarity.toFixed(3)}.`;
      await refill();
    });
  }
  show();
}

// The licence is issued by a task a moment after the label that earns it, so this looks again a few times.
async function showProgress(further) {
  clearTimeout(progressTimer);
  progressTimer = setTimeout(async () => {
    standing = await call(progress);
    describe();
    if (further) showProgress(further - 1);
  }, further === 3 ? 100 : 1200);
}

function describe() {
  if (!standing) return;
  const isLicensed = standing.verdict === "licensed";
  const { sample_count: labels, labels_needed: needed, labels_to_next_level: further } = standing;
  byId("state").textContent = isLicensed ? "licensed" : standing.reason.replaceAll("_", " ");
  byId("state").className = `badge ${isLicensed ? "hit" : ""}`;
  byId("bar").value = isLicensed ? 1 : needed ? labels / (labels + needed) : 0;
  const beyond = further ? ` About ${further} more labels could widen it.` : "";
  byId("outlook").textContent = isLicensed ? `These hits now count as licensed savings.${beyond}` : standing.next_step;
  byId("earned").hidden = !isLicensed;
  byId("labels").textContent = labels;
  byId("bound").textContent = labels ? percent(Math.floor(standing.lower_bound * 1000) / 1000) : "–";
  byId("target").textContent = percent(standing.target);
  const curves = [...new Set(standing.levels.map((level) => level.scorer))].map((scorer) => {
    // Levels past the next one have not been sampled, so their share of wrong labels would mislead.
    const ladder = standing.levels.filter((level) => level.scorer === scorer);
    const reached = ladder.findLastIndex((level) => level.passed) + 2;
    const levels = ladder.slice(0, reached).filter((level) => level.labelled);
    const seen = levels.map((level) => level.labelled_wrong / level.labelled);
    const room = levels.map((level, at) => Math.max(0, 1 - level.lower_bound - seen[at]));
    const tone = colour(scorer === "cosine" ? "discount" : "semantic");
    return {
      x: levels.map((level) => level.share), y: seen,
      error_y: { array: room, arrayminus: room.map(() => 0), color: tone, thickness: 1.5, width: 4 },
      hovertext: levels.map((level) => `${scorer} ≥ ${level.score_threshold}: ${level.labelled_wrong} wrong of ${level.labelled}`),
      hoverinfo: "text", mode: "lines+markers", line: { color: tone }, cliponaxis: false,
      marker: { size: 8, color: tone, symbol: levels.map((level) => (level.passed ? "circle" : "circle-open")) },
    };
  });
  const allowed = 1 - standing.target;
  draw(byId("levels"), curves, {
    xaxis: { tickformat: ".0%", range: [0, 1.05], title: { text: "Pairs served", standoff: 6 } },
    yaxis: { tickformat: ".0%", range: [0, Math.max(3 * allowed, ...curves.flatMap((curve) => curve.y)) * 1.05], title: { text: "Wrong", standoff: 6 } },
    shapes: [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: allowed, y1: allowed, line: { color: colour("danger"), width: 1, dash: "dot" } }],
  });
}

addEventListener("click", ({ target }) => act(target.closest("[data-action]")?.dataset.action));
addEventListener("keydown", (event) => {
  if (!event.repeat && !event.ctrlKey && !event.metaKey && !event.altKey) act(KEYS[event.key.toLowerCase()]);
});
onEveryTheme(describe);
inTurn(refill);
