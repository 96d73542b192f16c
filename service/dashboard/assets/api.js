// Requests to the service. Paths are relative, so the dashboard also works under a proxy's prefix.

const STORAGE_KEY = "pullarm-key";
const TIMEOUT_MS = 30_000;

/** The API key is kept until this tab closes. */
export const getApiKey = () => sessionStorage.getItem(STORAGE_KEY);
export const setApiKey = (value) => sessionStorage.setItem(STORAGE_KEY, value.trim());
export const clearApiKey = () => sessionStorage.removeItem(STORAGE_KEY);

/** An error that the page can show. `field` names the form control that caused it. */
export class ApiError extends Error {
  constructor({ detail, code, field, status }) {
    // A rule that spans several fields is reported under "body".
    super(detail.replace(/^body\./, ""));
    Object.assign(this, { code, field: field?.replace(/^body\./, ""), status });
  }

  get needsKey() {
    return this.code === "unauthorized" || this.code === "forbidden";
  }

  /** Whether the server may have processed the request although it failed. */
  get isOutcomeUnknown() {
    return this.code === "unreachable" || this.status >= 500;
  }
}

export const buildExperimentPath = (name, route) =>
  `v1/experiments/${encodeURIComponent(name)}/${route}`;
export const getJson = (path) => sendRequest(path, {});

/** Post `body` to `path`. `etag` is sent as If-Match, and `apiKey` replaces the stored key. */
export function postJson(path, body, { etag, apiKey }) {
  const headers = { "content-type": "application/json", ...(etag && { "if-match": etag }) };
  return sendRequest(path, { method: "POST", body: JSON.stringify(body), headers }, apiKey);
}

async function sendRequest(path, options, apiKey) {
  const token = apiKey || getApiKey();
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  let response, body;
  try {
    response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = await response.json();
  } catch {
    throw buildUnreachableError(response);
  }
  if (response.ok) return body;
  // A proxy's error can be JSON of any shape.
  const isProblem = response.headers.get("content-type") === "application/problem+json";
  throw isProblem ? new ApiError(body) : buildUnreachableError(response);
}

function buildUnreachableError(response) {
  const detail = response
    ? `the server answered with status ${response.status}`
    : "the server is not answering";
  return new ApiError({ detail, code: "unreachable" });
}
