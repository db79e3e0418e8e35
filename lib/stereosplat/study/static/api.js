// The client of the study's HTTP API. The server may be unreachable for any length of time.

import { callHeadLogStore } from "./head-logs.js";

const RETRY_INTERVAL_MS = 500;
const FINAL_STATUS_CODES = [200, 400, 401, 409, 413, 429]; // any other is transient, or comes from a proxy
const ANSWER_KEY_PREFIX = "answer ";
const UPLOAD_TIMEOUT_MS = 120_000;

/** @typedef {{ok: boolean, status: number, blob: Blob, json: () => Promise<any>}} ApiResponse */

/** Resolves after `durationMs`. */
export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

/**
 * Sends one request and reads the whole response. Rejects on a network error or a timeout.
 * @param {string} path - Relative to the page.
 * @param {?string} token - The bearer token.
 * @param {?object} [body] - Sent with POST, as JSON unless it is a Float32Array. Without it the method is GET.
 * @param {number} [timeoutMs]
 * @returns {Promise<ApiResponse>}
 */
export async function sendRequest(path, token, body, timeoutMs = 10_000) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: body instanceof Float32Array ? body : body && JSON.stringify(body),
    signal: AbortSignal.timeout(timeoutMs),
  });
  const blob = await response.blob();
  return { ok: response.ok, status: response.status, blob, json: async () => JSON.parse(await blob.text()) };
}

/**
 * Repeats `sendRequest`, with the same parameters, until the server accepts or rejects the request.
 * @param {number[]} [finalStatusCodes] - Further ones that end the retries.
 * @returns {Promise<ApiResponse>}
 */
export async function sendWithRetry(path, token, body, timeoutMs, finalStatusCodes = []) {
  while (true) {
    const response = await sendRequest(path, token, body, timeoutMs).catch(() => null);
    if ([...FINAL_STATUS_CODES, ...finalStatusCodes].includes(response?.status)) return response;
    await sleep(RETRY_INTERVAL_MS);
  }
}

/**
 * Sends answers in order. Each stays in localStorage, across page loads, until the server has acknowledged it.
 * A head log follows its answer in a second queue, so that no answer waits for one.
 */
export class AnswerQueue {
  /** Whether the server has rejected an answer since the last `flush`. */
  hasRejection = false;
  #fatalError = null;
  #lastSend = Promise.resolve();
  #lastUpload = Promise.resolve();

  constructor() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(ANSWER_KEY_PREFIX));
    const entries = keys.map((key) => [key, JSON.parse(localStorage[key])]);
    for (const [key, record] of entries.sort(([, a], [, b]) => a.step - b.step)) this.#scheduleSend(key, record);
  }

  /** Stores and sends `answer` to the step whose index is `step`, and any `headLog`, a Float32Array. */
  enqueue(token, step, answer, headLog) {
    const key = `${ANSWER_KEY_PREFIX}${token} ${step}`;
    const record = { token, step, answer };
    localStorage[key] = JSON.stringify(record);
    if (headLog) callHeadLogStore("put", headLog, key);
    this.#scheduleSend(key, record, headLog);
  }

  /** Resolves once the server has responded to every answer and head log. Rejects if one was malformed. */
  async flush() {
    await this.#lastSend;
    await this.#lastUpload;
    this.hasRejection = false;
    if (this.#fatalError) throw this.#fatalError;
  }

  #scheduleSend(key, { token, step, answer }, headLog) {
    this.#lastSend = this.#lastSend.then(async () => {
      const response = await sendWithRetry("api/answer", token, { step, answer });
      this.hasRejection ||= !response.ok;
      if (response.status === 400) this.#fatalError = new Error("The server could not read the last answer.");
      // An unknown token belongs to another study that was served from this origin, and may be served again.
      if (response.status === 401) return;
      if (!answer.tracking) return localStorage.removeItem(key);
      this.#lastUpload = this.#lastUpload.then(async () => {
        const body = response.ok && (headLog ?? (await callHeadLogStore("get", key)));
        const upload = body && (await sendWithRetry(`api/head-log/${step}`, token, body, UPLOAD_TIMEOUT_MS));
        if (upload?.status === 401) return;
        await callHeadLogStore("delete", key);
        localStorage.removeItem(key);
      });
    });
  }
}
