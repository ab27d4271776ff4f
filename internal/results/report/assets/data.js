// Reads the findings that the page carries. The types mirror those of the Go package.

/**
 * @typedef {{id: string, count: number, summary: string, why: string, cause: string, fix: string}} Rule
 * @typedef {{batch: number, offset: number}} Place
 * @typedef {{id: string, time: number, rule: string, severity: number, confidence: string, kill?: boolean,
 *   sender: string, device: string, message: string, terms: string, count?: number,
 *   place: Place, sequel?: Place, haystack?: string}} Row
 * @typedef {{time: number, file?: string, frame?: number, conn: string, client: string, skipped?: number,
 *   role?: 'original' | 'offender' | 'lost', fromBroker?: boolean, title: string, tags?: string[], note?: string}} Step
 * @typedef {{id: string, version: string, text: string}} Statement
 * @typedef {{facts: [string, string][] | null, statements?: Statement[], client: string, broker: string,
 *   file?: string, frame?: number, trail?: Step[]}} Evidence
 * @typedef {{rows?: Row[], sequels?: number[]}} Index
 * @typedef {{evidence: Evidence[], sequels: Step[][]}} Details
 */

/**
 * @param {Element} element a script element that holds JSON, plain or as gzip in base64
 * @returns {Promise<any>}
 */
async function unpack(element) {
  const text = element.textContent ?? '';
  if (element.getAttribute('type') === 'application/json') return JSON.parse(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const packed = /** @type {ReadableStream} */ (new Response(bytes).body);
  return new Response(packed.pipeThrough(new DecompressionStream('gzip'))).json();
}

/**
 * @param {Row} row
 * @returns {number} how many faults it stands for
 */
function faults(row) {
  return row.count ?? 1;
}

/** @param {Row[]} rows */
function totalFaults(rows) {
  return rows.reduce((sum, row) => sum + faults(row), 0);
}

/** @returns {Promise<Map<string, Rule>>} */
async function loadRules() {
  const list = /** @type {Rule[]} */ (await unpack(byId('rules')));
  return new Map(list.map((rule) => [rule.id, rule]));
}

/** @returns {Promise<Row[]>} every finding, oldest first */
async function loadRows() {
  /** @type {Index[]} */
  const indexes = await Promise.all([...document.querySelectorAll('script.index')].map(unpack));
  /** @type {Row[]} */
  const rows = [];
  indexes.forEach((index, batch) => {
    index.rows?.forEach((row, offset) => {
      row.place = { batch, offset };
      rows.push(row);
    });
    index.sequels?.forEach((position, offset) => {
      rows[position].sequel = { batch, offset };
    });
  });
  return rows.sort((a, b) => a.time - b.time);
}

/**
 * @param {Row} row
 * @returns {Promise<{evidence: Evidence, steps: Step[]}>} its evidence, and the packets before and after it
 */
async function loadEvidence(row) {
  const elements = document.querySelectorAll('script.details');
  /** @type {(place: Place) => Promise<Details>} */
  const batchAt = (place) => unpack(elements[place.batch]);
  const evidence = (await batchAt(row.place)).evidence[row.place.offset];
  const sequel = row.sequel ? (await batchAt(row.sequel)).sequels[row.sequel.offset] : [];
  return { evidence, steps: [...(evidence.trail ?? []), ...sequel] };
}
