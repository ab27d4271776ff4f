// Reads the findings and devices that the page carries.

/**
 * @typedef {{batch: number, offset: number}} Place
 * @typedef {Row & {place: Place, sequel?: Place, haystack?: string}} Listed
 * @typedef {Device & {haystack?: string}} ListedDevice
 * @typedef {{rows?: Listed[], sequels?: number[]}} Index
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

/** @param {string} selector */
function unpackAll(selector) {
  return Promise.all([...document.querySelectorAll(selector)].map(unpack));
}

/** @returns {Promise<Listed[]>} every finding, oldest first */
async function loadRows() {
  /** @type {Index[]} */
  const indexes = await unpackAll('script.index');
  /** @type {Listed[]} */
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

/** The evidence of the findings that are shown, or would be printed. Unpacking takes time, and printing cannot wait. */
class EvidenceCache {
  /** @param {Record<string, Advice>} advice by rule */
  constructor(advice) {
    this.advice = advice;
    this.batches = document.querySelectorAll('script.details');
    /** @type {Map<Listed, Explained | Error>} */
    this.loaded = new Map();
    this.turn = 0;
  }

  /**
   * Loads these findings in order, and forgets all others. A later call stops it.
   * @param {Listed[]} rows
   * @param {(row: Listed) => void} onLoad
   */
  async keep(rows, onLoad) {
    const turn = ++this.turn;
    this.loaded = new Map([...this.loaded].filter(([row]) => rows.includes(row)));
    /** @type {Map<number, Promise<Details>>} */
    const recent = new Map();
    /** @param {Place} place */
    const batchAt = ({ batch }) => {
      if (!recent.has(batch) && recent.size > 3) recent.clear();
      return recent.get(batch) ?? /** @type {Promise<Details>} */ (recent.set(batch, unpack(this.batches[batch])).get(batch));
    };
    for (const row of rows.filter((row) => !this.loaded.has(row))) {
      try {
        const evidence = (await batchAt(row.place)).evidence[row.place.offset];
        const sequel = row.sequel ? (await batchAt(row.sequel)).sequels[row.sequel.offset] : [];
        this.loaded.set(row, { row, evidence, sequel, advice: this.advice[row.rule] });
      } catch (error) {
        this.loaded.set(row, new Error(`This finding's evidence is damaged: ${error}`));
      }
      if (turn !== this.turn) return;
      onLoad(row);
    }
  }

  /** @param {Listed} row */
  body(row) {
    const found = this.loaded.get(row);
    if (!found || found instanceof Error) return findingStandIn(found?.message ?? 'The evidence is still being read…');
    return findingBody(found, !document.body.classList.contains('live'));
  }
}
