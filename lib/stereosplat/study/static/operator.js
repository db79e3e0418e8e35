// The operator's page. Data from the server is inserted as text, never as HTML.

import { sendRequest, sleep } from "./api.js";
import { getElement } from "./page.js";

const REFRESH_INTERVAL_MS = 1000;
const ENROL_COOLDOWN_MS = 1000; // the server responds before the second click of a double click arrives
const WITHDRAW_TIMEOUT_MS = 120_000; // the server searches the disk for copies

const enrolForm = getElement("#enrol");
let enrolRequestId = crypto.randomUUID(); // idempotency key, replaced only after a successful response
let renderedOverviewJson;

const formatCode = (code) => `${code.slice(0, 4)} ${code.slice(4)}`;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Resolves with { ok, text }, where `text` is the response body or a description of the failure. */
async function callApi(path, body, timeoutMs) {
  const response = await sendRequest(path, sessionStorage.operator, body, timeoutMs).catch(() => null);
  if (!response) return { ok: false, text: "The server is not answering." };
  getElement("#unlock").hidden = response.status !== 401;
  return { ok: response.ok, text: await response.blob.text() };
}

function showStatus(selector, text, isError = false) {
  Object.assign(getElement(selector), { textContent: text, className: isError ? "error" : "" });
}

/** Sets the children of `parent` without moving existing ones, since a moved element loses focus. */
function updateChildren(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

/** Renders `rows`, keyed by their first value. Existing rows and unchanged cells keep their elements. */
function renderTable(selector, rows) {
  const table = getElement(selector);
  const elementByKey = new Map([...table.children].map((element) => [element.dataset.key, element]));
  const columnNames = rows.length ? Object.keys(rows[0]) : ["None yet"];
  const header = createElement("tr", {}, ...columnNames.map((name) => createElement("th", {}, name)));
  const rowElements = rows.map((row) => {
    const values = Object.values(row);
    const element = elementByKey.get(values[0]) ?? createElement("tr", {});
    element.dataset.key = values[0];
    const cells = values.map((value, index) => {
      const cell = createElement("td", typeof value === "string" ? { title: value } : {}, value ?? "");
      return cell.isEqualNode(element.children[index]) ? element.children[index] : cell;
    });
    updateChildren(element, cells);
    return element;
  });
  updateChildren(table, [header, ...rowElements]);
}

function createParticipantRow(summary) {
  const isWithdrawn = summary.status === "withdrawn";
  const progressBar = createElement("progress", { max: summary.trials || 1, value: summary.answered });
  const onclick = () => withdrawParticipant(summary.participant);
  return {
    participant: summary.participant,
    code: isWithdrawn ? "" : formatCode(summary.code),
    conditions: summary.conditions,
    status: summary.status,
    trials: isWithdrawn ? "" : createElement("span", {}, progressBar, `${summary.answered} of ${summary.trials}`),
    "stereograms correct": summary.stereograms_right,
    "low frame rate": summary.low_frame_rate_trials,
    minutes: summary.minutes,
    "last answer": summary.last_answer && new Date(summary.last_answer).toLocaleString(),
    age: summary.age,
    gender: summary.gender,
    "": createElement("button", { className: "secondary", onclick }, isWithdrawn ? "Erase again" : "Withdraw"),
  };
}

async function withdrawParticipant(participant) {
  if (!confirm(`Erase all the answers of ${participant}? This cannot be undone.`)) return;
  showStatus("#enrolled", "");
  showStatus("#withdrawal", `Erasing ${participant}…`);
  const { ok, text } = await callApi("api/withdraw", { participant }, WITHDRAW_TIMEOUT_MS);
  showStatus("#withdrawal", ok ? text : `Withdrawal did not complete. ${text}`, !ok);
  getElement("#withdrawal").scrollIntoView({ block: "nearest" });
}

async function enrolParticipant() {
  const button = enrolForm.querySelector("button");
  button.disabled = true;
  showStatus("#enrolled", "");
  const { ok, text } = await callApi("api/enrol", {
    condition: enrolForm.condition.value || null,
    pilot: enrolForm.pilot.checked,
    request_id: enrolRequestId,
  });
  if (ok) {
    const { participant, conditions, code, pilot } = JSON.parse(text);
    showStatus("#enrolled", `${pilot ? "Pilot run " : ""}${participant} (${conditions}): ${formatCode(code)}`);
    enrolRequestId = crypto.randomUUID();
    enrolForm.reset(); // neither the pilot flag nor a chosen condition carries over to the next participant
  } else {
    showStatus("#enrolled", `Enrolment failed. ${text}`, true);
  }
  await sleep(ENROL_COOLDOWN_MS);
  button.disabled = false;
}

async function refreshOverview() {
  if (!sessionStorage.operator) return;
  const { ok, text } = await callApi("api/operator");
  // A click is lost if a reflow moves its button between press and release.
  if (getElement("button:active")) return;
  showStatus("#connection-error", ok ? "" : text, true);
  if (!ok || text === renderedOverviewJson) return;
  renderedOverviewJson = text;
  const overview = JSON.parse(text);
  getElement("main").hidden = false;
  const conditionSelect = enrolForm.condition;
  if (conditionSelect.length === 1) conditionSelect.append(...overview.conditions.map((name) => new Option(name)));
  conditionSelect.hidden = !overview.conditions.length;
  showStatus("#monitor-requirement", overview.monitor_requirement);
  getElement("#alerts").replaceChildren(...overview.alerts.map((alert) => createElement("li", {}, alert)));
  renderTable("#balance", overview.balance);
  const newestFirst = overview.participants.reverse();
  renderTable("#participants", newestFirst.filter(({ pilot }) => !pilot).map(createParticipantRow));
  renderTable("#pilots", newestFirst.filter(({ pilot }) => pilot).map(createParticipantRow));
}

// The key is not part of the URL, which the browser's history would suggest to a participant.
getElement("#unlock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.operator = encodeURIComponent(event.target.key.value.trim());
  event.target.reset();
  refreshOverview();
};
enrolForm.onsubmit = (event) => {
  event.preventDefault();
  enrolParticipant();
};
for (; ; await sleep(REFRESH_INTERVAL_MS)) await refreshOverview();
