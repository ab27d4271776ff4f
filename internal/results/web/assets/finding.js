// One finding: its line in a list, and its evidence once opened. The types mirror those of the Go package.

/**
 * @typedef {{id: string, time: number, rule: string, severity: number, confidence: string, action?: string, would?: boolean,
 *   device: string, broker?: string, message: string, terms: string, count?: number}} Row
 * @typedef {{id: string, version: string, text: string}} Statement
 * @typedef {{facts: [string, string][] | null, statements?: Statement[], client: string, broker: string,
 *   file?: string, frame?: number, trail?: Step[]}} Evidence
 * @typedef {{summary: string, why: string, cause: string, fix: string, expression?: string}} Advice
 * @typedef {{row: Row, evidence: Evidence, sequel: Step[] | null, advice: Advice}} Explained
 */

/** The value of "open" in the state once the reader has closed a finding that opens by itself. */
const NONE_OPEN = 'none';

/**
 * @param {Row} [first] is open unless the address says otherwise
 * @returns {string[]} the IDs of the open findings
 */
function openFindings(first) {
  return (state.open ?? first?.id ?? '').split('.').filter((id) => id && id !== NONE_OPEN);
}

/**
 * @param {Row} row
 * @param {string[]} open the IDs of all that are open
 * @param {() => Child} body is called only if this one is
 */
function findingEntry(row, open, body) {
  const severity = SEVERITIES[row.severity];
  const isOpen = open.includes(row.id);
  const summary = el('summary', '',
    el('span', 'headline',
      el('span', 'severity', severity),
      el('b', 'rule', row.rule),
      tag(row.confidence, row.confidence),
      row.count && tag(plural(row.count, 'time')),
      actionTag(row),
      row.broker && tag("broker's fault"),
      wireName(row.device, 'device'),
      el('time', 'muted', timestamp(row.time))),
    wire(row.message, 'message'));
  summary.onclick = (event) => {
    event.preventDefault();
    go({ ...state, open: (isOpen ? open.filter((id) => id !== row.id) : [...open, row.id]).join('.') || NONE_OPEN });
  };
  return keyed(row.id, attrs(el('details', `finding card ${severity}`, summary, isOpen && body()), { open: isOpen && '' }));
}

/** Scrolls to the finding that the address names, unless it is in plain sight. */
function revealOpenFinding() {
  // By then the bar at the top has been measured.
  requestAnimationFrame(() => setTimeout(() => {
    const open = state.open && document.querySelector('.finding[open]');
    if (open && open.getBoundingClientRect().top > innerHeight / 2) open.scrollIntoView();
  }));
}

/** @param {Row} row */
function actionTag({ action, would }) {
  return action && tag(would ? `would ${action}` : `${action}ed`, `action-${action}`);
}

/**
 * @param {Explained} finding
 * @param {boolean} inFiles says that the frames' numbers are those of capture files
 * @param {Child} more goes under the evidence
 */
function findingBody({ row, evidence, sequel, advice }, inFiles, more = false) {
  const steps = joinSteps(evidence.trail ?? [], sequel ?? []);
  const statements = (evidence.statements ?? []).map(({ id, version, text }) =>
    el('blockquote', '', el('cite', '', `${/^\d/.test(id) ? 'Section ' : ''}${id} of MQTT ${version}`), text));
  /** @type {[string, string][]} */
  const facts = [...(evidence.facts ?? []), ['finding', row.id]];
  return el('div', 'body',
    el('div', '',
      part('What happened', diagram(row, evidence, steps)),
      part('In Wireshark', ...wiresharkFilters(evidence, steps, inFiles).map(copyableFilter))),
    el('div', '',
      statements.length > 0 ? part('What the standard asks', ...statements) : part('The rule', prose(advice.summary),
        advice.expression && el('blockquote', '', el('code', '', advice.expression))),
      part('Why it matters', prose(advice.why)),
      part('The usual cause', prose(advice.cause)),
      part('The fix', prose(advice.fix, 'fix')),
      part('Evidence', factList(facts.map(([name, value]) => [name, wireName(value)])), more)));
}

/** @param {string} text says why a finding has no body yet */
function findingStandIn(text) {
  return el('p', 'stand-in muted', text);
}

/**
 * @param {string} text
 * @param {string} className
 * @returns {Child}
 */
function prose(text, className = '') {
  return text && el('p', className, text);
}

/**
 * @param {string} heading
 * @param {Child[]} children
 * @returns {Child} nothing, if there is nothing under the heading
 */
function part(heading, ...children) {
  return children.some(Boolean) && el('section', '', el('h3', '', heading), ...children);
}
