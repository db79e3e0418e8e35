// A participant's session. The server returns the pending steps, so starting and resuming share one code path.

import { AnswerQueue, sendRequest, sendWithRetry, sleep } from "./api.js";
import { InterruptedError } from "./display.js";
import { ImageLoader } from "./images.js";
import { MonitorDisplay } from "./monitor.js";
import { FORM_HANDLERS, getElement, showForm, showMessage } from "./page.js";
import { ScreenCheck } from "./screen.js";
import { STEP_HANDLERS } from "./steps.js";
import { END_MESSAGES, OTHER_DEVICE_MESSAGES, WAITING_MESSAGE } from "./text.js";

const WAITING_MESSAGE_DELAY_MS = 2000;
const POLL_INTERVAL_MS = 1000;
const RESTART_DELAY_MS = 50;
const answerQueue = new AnswerQueue();
const displayByName = {};
let display = null;
let pendingStep = null; // the step that this page is waiting for the participant to answer

function resetSession() {
  sessionStorage.clear();
  location.reload();
}

/** Prompts for a code until the server accepts one, and resolves with the participant's token. */
async function requestToken() {
  let errorText = "";
  while (true) {
    const { code } = await showForm("join", errorText);
    const response = await showWaitingIfSlow(sendWithRetry("api/join", null, { code }));
    if (response.ok) return (await response.json()).token;
    errorText = await response.blob.text();
  }
}

/** Settles as `promise` does, and shows WAITING_MESSAGE if that takes longer than WAITING_MESSAGE_DELAY_MS. */
function showWaitingIfSlow(promise) {
  const timer = setTimeout(() => {
    if (display?.isActive) display.showScreen({ name: "waiting", ...WAITING_MESSAGE });
    else showMessage(WAITING_MESSAGE);
  }, WAITING_MESSAGE_DELAY_MS);
  return promise.finally(() => clearTimeout(timer));
}

async function isCurrentDevice(device) {
  if (device === "headset") return Boolean(await navigator.xr?.isSessionSupported("immersive-vr").catch(() => false));
  return device !== "monitor" || !/OculusBrowser|Quest/.test(navigator.userAgent);
}

/** Reloads a page that waits at a form or button, once another device has answered its step. */
async function pollForRemoteAnswers(token) {
  for (; ; await sleep(POLL_INTERVAL_MS)) {
    const step = pendingStep;
    if (!step || display?.isActive) continue;
    const response = await sendRequest("api/steps", token).catch(() => null);
    if (!response?.ok) continue;
    const [nextStep] = (await response.json()).steps;
    if (step === pendingStep && (!nextStep || nextStep.index > step.index)) return location.reload();
  }
}

/** three.js is loaded only for the headset, and Spark only for the `free` condition. */
async function createDisplay(step, screenCheck) {
  if (step.display === "monitor") return new MonitorDisplay(screenCheck);
  if (step.display === "free") return new (await import("./free.js")).FreeDisplay(step.resolution_scale);
  return new (await import("./headset.js")).HeadsetDisplay();
}

async function selectDisplay(step, screenCheck) {
  const name = step.display;
  displayByName[name] ??= await createDisplay(step, screenCheck);
  if (display !== displayByName[name]) await display?.close();
  display = displayByName[name];
}

/** Counts an attempt at `step`, across reloads. Returns the time of the first as `since`, and the restart count. */
function recordAttempt({ index }) {
  const previous = JSON.parse(sessionStorage.attempt ?? "{}");
  const isRestart = previous.index === index;
  const attempt = isRestart
    ? { ...previous, restarts: previous.restarts + 1 }
    : { index, since: Date.now(), restarts: 0 };
  sessionStorage.attempt = JSON.stringify(attempt);
  return attempt;
}

/** Resolves with the answer to `step`, restarting it after each interruption. */
async function runStep(step, imageLoader, screenCheck) {
  if (step.kind === "consent" && step.device === "monitor") await screenCheck.waitUntilPassing();
  if (!step.display) return FORM_HANDLERS[step.kind](step);
  await selectDisplay(step, screenCheck);
  while (true) {
    await display.waitUntilReady();
    const images = await showWaitingIfSlow(imageLoader.loadImages(step));
    try {
      await display.prepareStimuli(images, step);
      return await STEP_HANDLERS[step.kind](display, step, images, recordAttempt(step));
    } catch (error) {
      if (!(error instanceof InterruptedError)) throw error;
      await sleep(RESTART_DELAY_MS);
    }
  }
}

/** Runs `steps` without waiting for acknowledgements, until they end or the server rejects an answer. */
async function runStage(steps, token, screenCheck) {
  const imageLoader = new ImageLoader(steps);
  for (const [position, step] of steps.entries()) {
    document.body.dataset.step = step.index;
    for (const upcomingStep of steps.slice(position, position + 2)) imageLoader.loadImages(upcomingStep);
    pendingStep = step;
    const { headLog, ...answer } = await runStep(step, imageLoader, screenCheck);
    pendingStep = null;
    answerQueue.enqueue(token, step.index, { kind: step.kind, ...answer }, headLog);
    imageLoader.releaseImages(step);
    if (answerQueue.hasRejection) return;
  }
}

async function endSession(status) {
  sessionStorage.clear();
  getElement("footer").hidden = true;
  if (display?.isActive && display !== displayByName.monitor) {
    display.showScreen({ name: "end", ...END_MESSAGES[status], actions: { confirm: "Leave VR" } });
    await display.runFrameLoop((input) => input.confirm).catch(() => {});
  }
  await display?.close();
  const submission = showMessage(END_MESSAGES[status], "Next participant");
  document.activeElement.blur(); // so that a repeated Enter does not dismiss the message
  await submission;
  resetSession();
}

async function runSession() {
  getElement("#reset-session").onclick = resetSession;
  // sessionStorage is per tab, so the next participant at this device does not inherit the token.
  const token = (sessionStorage.token ??= await requestToken());
  pollForRemoteAnswers(token);
  while (true) {
    const response = await showWaitingIfSlow(answerQueue.flush().then(() => sendWithRetry("api/steps", token)));
    if (!response.ok) return resetSession();
    const { name, status, steps, monitor } = await response.json();
    getElement("#name").textContent = name;
    getElement("footer").hidden = false;
    if (!steps.length) return endSession(status);

    const [firstStep] = steps;
    if (await isCurrentDevice(firstStep.device)) {
      await runStage(steps, token, new ScreenCheck(monitor, token));
      continue;
    }
    await display?.close();
    showMessage(OTHER_DEVICE_MESSAGES[firstStep.device]);
    // The "part" notice only ends the other device's block, so this device may acknowledge it.
    if (firstStep.notice === "part") answerQueue.enqueue(token, firstStep.index, { kind: "notice" });
    else await sleep(POLL_INTERVAL_MS);
  }
}

runSession().catch(async (error) => {
  console.error(error);
  await display?.close();
  const text = `${error.message}\n\nYour answers so far are kept.`;
  await showMessage({ title: "Something went wrong", text }, "Try again");
  location.reload();
});
