// The speaker's requests to the daemon, with the token from the page.

import { $, queryOf, request, sentence } from "../shared/common.js";

const EXPORT_MS = 300000;

// A token that was pasted often brings a space with it.
export const token = () => $("token").value.trim();

function refusal({ status, body }) {
  if (body === undefined) return "The daemon cannot be reached. Check that it is running.";
  if (status !== 401) return sentence(body || `the daemon answered ${status}`);
  if (token()) return "That token is wrong. Enter the value of STREAMD_TOKEN on the daemon's machine.";
  return "This daemon needs its token. Enter the value of STREAMD_TOKEN.";
}

// Gives { status, body, json, problem }, where `problem` is a sentence for the user, or empty on success.
export async function ask(method, path, { parameters = {}, json, isLong = false } = {}) {
  const headers = json ? { "Content-Type": "application/json" } : {};
  // A header can hold only ASCII.
  const fitsHeader = /^[ -~]+$/.test(token());
  if (fitsHeader) headers.Authorization = `Bearer ${token()}`;
  const query = queryOf({ ...parameters, token: fitsHeader ? "" : token() });
  const options = { method, headers, body: json && JSON.stringify(json) };
  const answer = await request(`${path}?${query}`, options, isLong ? EXPORT_MS : undefined);
  return { ...answer, problem: answer.status >= 200 && answer.status < 300 ? "" : refusal(answer) };
}
