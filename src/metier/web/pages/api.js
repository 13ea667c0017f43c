// The HTTP client, the access token and the reviewer's name.
import { h, setChildren, showDialog, showNotice, sleep } from "./dom.js";
import { createProgressBar, formatMessage } from "./feedback.js";

const NETWORK_ERROR_MESSAGE = "The server cannot be reached. Check that it is still running.";
const SLOW_REQUEST_MS = 700;
const ACTIVITY_POLL_MS = 400;

/** A template tag that URL-encodes the interpolated values: encodePath`reviews/${id}`. */
export const encodePath = (strings, ...values) =>
  String.raw({ raw: strings }, ...values.map(encodeURIComponent));

function buildUrl(path, query = {}) {
  const entries = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return `api/${path}${entries.length ? "?" : ""}${new URLSearchParams(entries)}`;
}

const getAuthHeaders = () =>
  sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};

let slowRequestCount = 0;

/** Return the result of `request`. While any request is slow, show the server's progress. */
async function trackRequest(request) {
  let isSlow = false;
  const timer = setTimeout(() => {
    isSlow = true;
    slowRequestCount++;
    showActivity();
  }, SLOW_REQUEST_MS);
  try {
    return await request;
  } finally {
    clearTimeout(timer);
    if (isSlow) slowRequestCount--;
  }
}

async function showActivity() {
  const panel = document.getElementById("activity");
  if (!panel.hidden) return;
  const progressBar = createProgressBar();
  const startTime = performance.now() - SLOW_REQUEST_MS;
  setChildren(panel, progressBar.element).hidden = false;
  let activities = [];
  while (slowRequestCount) {
    const { stage = "Waiting for the server", fraction } = activities.at(-1) ?? {};
    progressBar.update(`${stage} · ${Math.round((performance.now() - startTime) / 1000)} s`, fraction);
    const options = { headers: getAuthHeaders(), signal: AbortSignal.timeout(5 * ACTIVITY_POLL_MS) };
    // Not awaited, so that the timer runs even if the server is unresponsive.
    fetch(buildUrl("activities"), options)
      .then((response) => (response.ok ? response.json() : []))
      .catch(() => [])
      .then((result) => (activities = result));
    await sleep(ACTIVITY_POLL_MS);
  }
  panel.hidden = true;
}

async function sendRequest(method, url, body) {
  const isFile = body instanceof File;
  const contentType = isFile ? "application/octet-stream" : "application/json";
  const headers = { ...getAuthHeaders(), "Content-Type": contentType };
  const request = fetch(url, { method, headers, body: isFile ? body : JSON.stringify(body) });
  const response = await trackRequest(request).catch(() => {
    throw new Error(NETWORK_ERROR_MESSAGE);
  });
  if (response.ok) return response;
  if (response.status === 401) {
    const hint = sessionStorage.token ? "The token is incorrect." : "Ask the person who started this server.";
    const token = await showDialog("Access token", hint, "Continue", {
      type: "password",
      pattern: "\\s*[!-~]+\\s*",
    });
    if (!token) throw Object.assign(new Error("This server needs its access token."), { status: 401 });
    sessionStorage.token = token;
    return sendRequest(method, url, body);
  }
  const errorBody = await response
    .json()
    .catch(() => ({ detail: `The server failed (${response.status}).` }));
  throw Object.assign(new Error(formatMessage(errorBody.detail)), { status: response.status });
}

export const getJson = async (path, query) => (await sendRequest("GET", buildUrl(path, query))).json();
/** `body` is sent as JSON, or as it is if it is a File. */
export const postJson = async (path, body) => (await sendRequest("POST", buildUrl(path), body)).json();
export const putJson = async (path, body) => (await sendRequest("PUT", buildUrl(path), body)).json();
export const deleteResource = (path, query) => sendRequest("DELETE", buildUrl(path, query));

export async function downloadFile(path, query) {
  showNotice("Preparing the file…");
  const response = await sendRequest("GET", buildUrl(path, query));
  const [, encodedName, plainName] = response.headers.get("Content-Disposition").match(/utf-8''(.*)|"(.*)"/);
  const name = plainName ?? decodeURIComponent(encodedName);
  const href = URL.createObjectURL(await trackRequest(response.blob()));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
  const warning = response.headers.get("Metier-Warning");
  showNotice(`Downloaded ${name}${warning ? `\n${decodeURIComponent(warning)}` : ""}`, Boolean(warning));
}

/** Upload `file`, calling `onprogress(fraction)`. Unlike fetch, XMLHttpRequest reports upload progress. */
export function uploadFile(file, maxBytes, onprogress) {
  return new Promise((resolve, reject) => {
    if (file.size > maxBytes)
      throw new Error(`${file.name} is larger than this server's limit of ${maxBytes / 2 ** 20} MB.`);
    const xhr = new XMLHttpRequest();
    xhr.open("POST", buildUrl("uploads", { name: file.name }));
    for (const [name, value] of Object.entries(getAuthHeaders())) xhr.setRequestHeader(name, value);
    xhr.responseType = "json";
    xhr.upload.onprogress = (event) => onprogress(event.loaded / event.total);
    xhr.onerror = () => reject(new Error(NETWORK_ERROR_MESSAGE));
    xhr.onload = () =>
      xhr.status === 201
        ? resolve(xhr.response)
        : reject(new Error(xhr.response?.detail ?? NETWORK_ERROR_MESSAGE));
    xhr.send(file);
  });
}

/** Return the stored reviewer name, prompting if there is none or `forcePrompt` is true. */
export async function getReviewer(forcePrompt = false) {
  if (forcePrompt || !localStorage.reviewer) {
    const text = "It is recorded with each decision that you make.";
    const input = { maxlength: 100, pattern: ".*\\S.*", value: localStorage.reviewer };
    const name = await showDialog("Your name", text, "Continue", input);
    if (name) localStorage.reviewer = name;
  }
  renderReviewer();
  if (!localStorage.reviewer)
    throw new Error("Reviewing needs your name, which is recorded with each decision.");
  return localStorage.reviewer;
}

export function renderReviewer() {
  const button = setChildren(document.getElementById("reviewer"), h("bdi", localStorage.reviewer));
  button.hidden = !localStorage.reviewer;
}
