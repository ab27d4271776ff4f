// Asks the admin server. The token travels only in a header, and lives only as long as this tab.

const TOKEN_KEY = `mqttwarden token ${location.pathname}`;
const REQUEST_PATIENCE_MS = 15_000;

/** @type {string} */
let token = '';
try {
  token = sessionStorage.getItem(TOKEN_KEY) ?? '';
} catch {
  // Where storage is forbidden, a reload asks for the token again.
}

/** @param {string} next is empty to forget it */
function setToken(next) {
  token = next;
  try {
    if (next) sessionStorage.setItem(TOKEN_KEY, next);
    else sessionStorage.removeItem(TOKEN_KEY);
  } catch {
    // As above.
  }
}

/** An answer other than 200. */
class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} text
   */
  constructor(status, text) {
    super(text.trim().slice(0, 500));
    this.status = status;
  }
}

/**
 * @param {string} path relative to the page
 * @param {State} parameters
 * @param {AbortSignal} signal
 */
async function request(path, parameters, signal) {
  // A header holds bytes, and the server compares those of UTF-8.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : undefined;
  const query = queryOf(parameters);
  const response = await fetch(query ? `${path}?${query}` : path, { headers, signal, cache: 'no-store', redirect: 'error' });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

/** @typedef {(path: string, parameters?: State) => Promise<{body: any, total: number}>} Ask total is how many match, for a list */

/**
 * @param {AbortSignal} signal
 * @returns {Ask}
 */
function asker(signal) {
  return async (path, parameters = {}) => {
    const response = await request(path, parameters, signal);
    return { body: await response.json(), total: Number(response.headers.get('X-Total-Count')) };
  };
}

const PAGE_SIZE = 50;

/**
 * Gets the page of a list that the state names, or its last page if the list has shrunk.
 * @param {Ask} ask
 * @param {string} path
 * @param {State} parameters
 */
async function askPage(ask, path, parameters) {
  /** @param {number} page */
  const get = (page) => ask(path, { ...parameters, limit: String(PAGE_SIZE), offset: String((page - 1) * PAGE_SIZE) });
  const wanted = pageNumber('page', 1e7);
  const first = await get(wanted);
  const pages = Math.ceil(first.total / PAGE_SIZE);
  const page = pageNumber('page', pages);
  const { body, total } = page === wanted ? first : await get(page);
  return { items: body, total, paging: { name: 'page', page, pages } };
}

/**
 * @param {string} id of a device or a finding, from the address
 * @returns {string} a part of a path, which cannot lead to another route
 */
function pathPart(id) {
  return /^[0-9a-f]+$/.test(id) ? id : 'unknown';
}
