// The API token: read from `#token=` or a prompt, and kept in sessionStorage.

import { getById } from "./dom.js";

const STORAGE_KEY = "dcbns-token";
const dialog = getById("token-dialog");

function readTokenFromUrl() {
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  if (token === undefined) return;
  // Remove the token from the address bar and the history.
  history.replaceState(null, "", location.pathname);
  sessionStorage.setItem(STORAGE_KEY, new URLSearchParams(`t=${token.replace(/[+&]/g, encodeURIComponent)}`).get("t"));
  dialog.close();
}

export function getAuthHeaders() {
  const token = sessionStorage.getItem(STORAGE_KEY);
  // A valid token is printable ASCII, and fetch throws on some other header values.
  return /^[ -~]+$/.test(token ?? "") ? { Authorization: `Bearer ${token}` } : {};
}

export function promptForToken() {
  getById("token-error").textContent = sessionStorage.getItem(STORAGE_KEY) ? "The controller rejected that token." : "";
  getById("token").value = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

getById("sign-out").addEventListener("click", () => {
  sessionStorage.removeItem(STORAGE_KEY);
  location.reload();
});
dialog.addEventListener("submit", () => sessionStorage.setItem(STORAGE_KEY, getById("token").value.trim()));
addEventListener("hashchange", () => {
  const previousToken = sessionStorage.getItem(STORAGE_KEY);
  readTokenFromUrl();
  // Another token may be another tenant's, which must not see the slices and events loaded so far.
  if (previousToken && previousToken !== sessionStorage.getItem(STORAGE_KEY)) location.reload();
});
readTokenFromUrl();
