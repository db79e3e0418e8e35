// The steps that run on a display.

import { NOTICES, PROMPTS } from "./text.js";

const NOTICE_DEBOUNCE_MS = 250; // so that a repeated press does not skip a notice
const SCREENING_GREY_MS = 300;
const RATING_GREY_MS = 150;
const MAX_ROUNDING_INTERVAL_MS = 20;

/**
 * Shows grey for `durationMs`, to the nearest frame, and then calls `onFrame` on each frame until it returns an answer.
 * @param {(input: object, elapsedMs: number, greyMs: number) => ?object} onFrame - `elapsedMs` is the time since its
 *   first call, and `greyMs` the measured grey interval.
 */
function runAfterGrey(display, durationMs, onFrame) {
  let onsetMs = null;
  let greyMs;
  return display.runFrameLoop((input) => {
    if (onsetMs === null) {
      display.showGrey();
      greyMs = display.frameTimeMs - display.greyStartMs;
      if (greyMs + Math.min(display.frameIntervalMs, MAX_ROUNDING_INTERVAL_MS) / 2 < durationMs) return;
      onsetMs = display.frameTimeMs;
      input = {}; // it preceded the stimulus
    }
    const answer = onFrame(input, display.frameTimeMs - onsetMs, greyMs);
    if (answer) display.showGrey();
    return answer;
  });
}

function runNotice(display, step, _, { since }) {
  let drawnState = null;
  return runAfterGrey(display, 0, (input, elapsedMs) => {
    const remainingSeconds = Math.max(0, Math.ceil((since + (step.wait_ms ?? 0) - Date.now()) / 1000));
    const canContinue = !remainingSeconds && elapsedMs >= NOTICE_DEBOUNCE_MS;
    const state = `${remainingSeconds} ${canContinue}`;
    if (state !== drawnState) {
      drawnState = state;
      display.showScreen({
        name: canContinue ? "notice" : "pause",
        ...NOTICES[step.notice](step, remainingSeconds),
        actions: canContinue ? { confirm: "Continue" } : {},
      });
    }
    if (canContinue && input.confirm) return {};
  });
}

function runDirectionTask(display, step, images) {
  let isDrawn = false;
  return runAfterGrey(display, SCREENING_GREY_MS, (input) => {
    if (!isDrawn) display.showScreen({ name: "direction", ...PROMPTS[step.prompt], images, panel: step.panel });
    isDrawn = true;
    if (input.direction) return { direction: input.direction };
  });
}

/** No label is selected at first, so that none is a default. */
function runRating(display, { question, prompt, labels }) {
  let selectedIndex = null;
  let drawnIndex;
  return runAfterGrey(display, RATING_GREY_MS, (input, elapsedMs) => {
    if (input.confirm && selectedIndex !== null) return { choice: selectedIndex, response_ms: Math.round(elapsedMs) };
    if (input.direction === "down") selectedIndex = Math.min((selectedIndex ?? -1) + 1, labels.length - 1);
    if (input.direction === "up") selectedIndex = Math.max((selectedIndex ?? labels.length) - 1, 0);
    selectedIndex = input.choice ?? selectedIndex;
    if (selectedIndex === drawnIndex) return;
    drawnIndex = selectedIndex;
    display.showScreen({
      name: "rating",
      title: question,
      text: prompt,
      choices: { labels, selectedIndex },
      actions: { confirm: selectedIndex !== null && "Continue" },
    });
  });
}

/** With a `start_pose`, the answer also has `tracking`, and `headLog` in the format of study/head_paths.py. */
function runTrial(display, step, images, { restarts }) {
  const isToggled = step.layout === "toggled";
  const dwellMs = [0, 0];
  const tracking = { frame_counts: [0, 0], faded_ms: 0 };
  const headLog = [];
  let wasFaded = false;
  let visiblePosition = 0;
  let toggleCount = 0;
  let previousElapsedMs = 0;
  let drawnState = null;
  return runAfterGrey(display, step.grey_ms, (input, elapsedMs, greyMs) => {
    const intervalMs = elapsedMs - previousElapsedMs;
    previousElapsedMs = elapsedMs;
    if (wasFaded) tracking.faded_ms += intervalMs;
    else if (intervalMs) {
      for (const position of isToggled ? [visiblePosition] : [0, 1]) dwellMs[position] += intervalMs;
      tracking.frame_counts[visiblePosition] += 1;
    }
    const canChoose = Math.floor(Math.min(...dwellMs)) >= step.min_view_ms && !wasFaded && !display.isFaded;
    wasFaded = display.isFaded;
    // A choice takes precedence over a toggle in the same frame, since it refers to the previous frame's image.
    const position = isToggled ? (input.confirm ? visiblePosition : -1) : ["left", "right"].indexOf(input.direction);
    const hasChosen = canChoose && position >= 0;
    if (isToggled && input.toggle && !hasChosen) {
      visiblePosition = 1 - visiblePosition;
      toggleCount += 1;
    }
    if (step.start_pose) headLog.push(elapsedMs, visiblePosition, ...display.headPose);
    if (hasChosen) {
      tracking.faded_ms = Math.round(tracking.faded_ms);
      return {
        ...(step.start_pose && { tracking, headLog: new Float32Array(headLog) }),
        position,
        picture: images[position].file,
        response_ms: Math.round(elapsedMs),
        toggles: toggleCount,
        dwell_ms: dwellMs.map(Math.round),
        grey_ms: Math.round(greyMs),
        restarts,
        display: display.getInfo(),
      };
    }
    const state = `${visiblePosition} ${canChoose}`;
    if (state === drawnState) return;
    drawnState = state;
    const sideBySideHint = canChoose ? "Click one, or press ← or →" : "Look at both";
    display.showScreen({
      name: canChoose ? "choosing" : "viewing",
      title: step.question,
      text: `${step.label}  ·  ${isToggled ? `Version ${visiblePosition + 1}` : sideBySideHint}`,
      images: isToggled ? [images[visiblePosition]] : images,
      panel: step.panel,
      actions: isToggled ? { toggle: true, confirm: canChoose && "Choose this one" } : {},
    });
  });
}

/**
 * By step kind, a function that runs the step and resolves with the answer. Rejects with InterruptedError.
 * @type {Record<string, (display, step, images, attempt: {since: number, restarts: number}) => Promise<object>>}
 */
export const STEP_HANDLERS = { notice: runNotice, direction: runDirectionTask, rating: runRating, trial: runTrial };
