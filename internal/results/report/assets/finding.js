// One finding: its line in the list, and its evidence once opened.

/**
 * @param {Row} row
 * @param {Rule} rule
 * @returns {{element: HTMLElement, open: () => Promise<void>}}
 */
function findingEntry(row, rule) {
  const severity = SEVERITIES[row.severity];
  const element = el('details', `finding card ${severity}`,
    el('summary', '',
      el('span', 'headline',
        el('span', 'severity', severity),
        el('b', 'rule', row.rule),
        el('span', `tag ${row.confidence}`, row.confidence),
        row.count !== undefined && el('span', 'tag', plural(row.count, 'time')),
        row.kill && el('span', 'tag kill', 'would kill'),
        row.sender === 'broker' && el('span', 'tag', "broker's fault"),
        el('bdi', 'device', row.device),
        el('time', 'muted', timestamp(row.time))),
      el('span', 'message', row.message)));
  /** @type {Promise<void> | undefined} */
  let filled;
  const fill = () => filled ??= loadEvidence(row).then(
    ({ evidence, steps }) => element.append(findingBody(row, rule, evidence, steps)),
    (error) => element.append(el('p', 'body', `This finding's evidence is damaged: ${error}`)));
  element.addEventListener('toggle', fill);
  return { element, open: () => { element.open = true; return fill(); } };
}

/**
 * @param {Row} row
 * @param {Rule} rule
 * @param {Evidence} evidence
 * @param {Step[]} steps
 */
function findingBody(row, rule, evidence, steps) {
  const statements = (evidence.statements ?? []).map(({ id, version, text }) =>
    el('blockquote', '', el('cite', '', `${/^\d/.test(id) ? 'Section ' : ''}${id} of MQTT ${version}`), text));
  /** @type {[string, string][]} */
  const facts = [...(evidence.facts ?? []), ['finding', row.id]];
  return el('div', 'body',
    el('div', '',
      part('What happened', diagram(row, evidence, steps)),
      part('In Wireshark', ...wiresharkFilters(evidence, steps).map(copyableFilter))),
    el('div', '',
      part('What the standard asks', ...(statements.length > 0 ? statements : [prose(rule.summary)])),
      part('Why it matters', prose(rule.why)),
      part('The usual cause', prose(rule.cause)),
      part('The fix', prose(rule.fix, 'fix')),
      part('Evidence', el('dl', 'facts', ...facts.flatMap(([name, value]) => [el('dt', '', name), el('dd', '', value)])))));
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
