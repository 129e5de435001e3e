// The HTTP API client. Paths are relative, so the dashboard also works under a reverse proxy's prefix.

import { createElement } from "./dom.js";
import { getAuthHeaders } from "./token.js";

const TIMEOUT_MS = 30_000;

/** `status` is 0 if no response arrived. */
export class ApiError extends Error {
  constructor(status, body) {
    super(body.error);
    Object.assign(this, { status, body });
  }
}

export async function fetchResponse(path, { headers, ...options }) {
  const response = await fetch(`v1/${path}`, {
    ...options,
    cache: "no-store",
    headers: { ...getAuthHeaders(), ...headers },
  });
  if (response.ok) return response;
  throw new ApiError(response.status, await response.json().catch(() => ({ error: `HTTP ${response.status}` })));
}

/** `body` is JSON text. */
export async function requestJson(method, path, body) {
  try {
    const response = await fetchResponse(path, {
      method,
      body,
      headers: body && { "Content-Type": "application/json" },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    return response.status === 204 ? null : await response.json();
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError(0, { error: "the controller did not respond" });
  }
}

/** For background reads. Errors are dropped, because the event stream reports a lost connection. */
export const getJsonOrNull = (path) => requestJson("GET", path).catch(() => null);

/** A plain link cannot send the Authorization header. */
export async function downloadFile(path, filename) {
  const url = URL.createObjectURL(await (await fetchResponse(path, {})).blob());
  createElement("a", { href: url, download: filename }).click();
  URL.revokeObjectURL(url);
}

export const buildSlicePath = (id) => `slices/${encodeURIComponent(id)}`;
