// The sequence diagram of the packets around a finding.

/**
 * @typedef {{time: number, file?: string, frame?: number, conn: string, client: string, skipped?: number,
 *   kind?: 'inferred' | 'expected' | 'planned' | 'missing' | 'remark', role?: 'original' | 'offender' | 'lost' | 'repair',
 *   mark?: string, fromBroker?: boolean, only?: 'client' | 'broker', title: string, tags?: string[], notes?: string[]}} Step
 */

/**
 * A step that was only inferred or expected gives way to a later record of the same packet, and leaves it its part.
 * @param {Step[]} trail
 * @param {Step[]} sequel
 * @returns {Step[]}
 */
function joinSteps(trail, sequel) {
  const steps = [...trail, ...sequel];
  return steps.filter((step, i) => {
    if (step.kind !== 'inferred' && step.kind !== 'expected') return true;
    // One that was judged by its first byte has no identifier in its title.
    const isSame = (/** @type {Step} */ s) => s.title === step.title || s.time === step.time && s.title.startsWith(`${step.title} `);
    const recorded = step.only === 'broker' ? -1 : steps.findIndex((s, j) =>
      j > i && !s.kind && s.conn === step.conn && isSame(s) && !s.fromBroker === !step.fromBroker);
    if (recorded >= 0) steps[recorded] = { ...step, ...steps[recorded], kind: undefined };
    return recorded < 0 && step.kind === 'inferred';
  });
}

/**
 * @param {Row} row
 * @param {Evidence} evidence
 * @param {Step[]} steps
 * @returns {HTMLElement}
 */
function diagram(row, evidence, steps) {
  if (steps.length === 0) return el('p', 'muted', 'No packets were kept for this finding.');
  const list = el('ol', 'steps');
  const start = steps.find((step) => step.time)?.time ?? 0;
  const folded = leadIn(steps);
  if (folded > 0) {
    const label = state.earlier ? 'Hide the earlier packets' : `Show ${plural(folded, 'earlier packet')}`;
    list.append(el('li', 'divider fold', link('', { ...state, earlier: state.earlier ? '' : 'shown' }, label)));
  }
  const seen = new Set();
  steps.forEach((step, i) => {
    const before = steps[i - 1];
    if (i === folded && !state.earlier) for (const item of list.querySelectorAll('li:not(.fold)')) item.classList.add('earlier');
    if (step.conn !== before?.conn) {
      const again = row.rule === 'client-id-conflict' ? 'Another connection' : 'Reconnect';
      const label = i === 0 ? 'Connection' : seen.has(step.conn) ? 'Back on the connection' : again;
      list.append(divider(i === 0 ? 'opening-connection' : 'reconnect', step.client ? `${label} from ${step.client}` : label));
      seen.add(step.conn);
    } else if (row.would && before.role === 'repair' && step.role !== 'repair') {
      list.append(divider('skipped', 'What followed, with no repair'));
    }
    if (step.skipped) list.append(divider('skipped', `${plural(step.skipped, 'packet')} not kept`));
    list.append(stepItem(step, start));
  });
  const proxied = steps.some((step) => step.only);
  return el('figure', `diagram ${proxied ? 'proxied' : ''}`,
    el('figcaption', 'actors',
      el('div', '', el('b', '', 'Device'), wireName(row.device)),
      proxied && el('div', 'proxy', el('b', '', 'mqttwarden')),
      el('div', '', el('b', '', 'Broker'), wireName(evidence.broker))),
    list);
}

/**
 * @param {Step[]} steps
 * @returns {number} how many to fold away at the start, so that a long trail does not bury the fault
 */
function leadIn(steps) {
  const context = 2;
  const count = steps.findIndex((step) => step.role && step.role !== 'repair') - context;
  return count > 2 * context ? count : 0;
}

/**
 * @param {string} className
 * @param {string} text
 */
function divider(className, text) {
  return el('li', `divider ${className}`, el('span', '', text));
}

/**
 * @param {Step} step one with no time has none to show
 * @param {number} start
 */
function stepItem(step, start) {
  const elapsed = step.time - start;
  const when = step.time === 0 ? el('div', 'when') : attrs(el('div', 'when',
    el('span', '', `${elapsed < 0 ? '' : '+'}${(elapsed / SECOND).toFixed(3)} s`),
    step.frame && el('span', '', `frame ${step.frame}`)), { title: `${timestamp(step.time)} UTC ${step.file ?? ''}` });
  const [sender, receiver] = step.fromBroker ? ['broker', 'client'] : ['client', 'broker'];
  const from = step.only === receiver ? 'mqttwarden' : `the ${step.fromBroker ? 'broker' : 'device'}`;
  const classes = ['step', `from-${sender}`, step.kind, step.role, step.only && `only-${step.only}`];
  return el('li', classes.filter(Boolean).join(' '),
    when,
    el('div', 'lane',
      el('div', 'label', el('b', '', wire(step.title)), ...(step.tags ?? []).map((text) => tag(text)), step.mark && el('mark', '', step.mark)),
      step.kind !== 'remark' && attrs(el('div', 'arrow'), { role: 'img', 'aria-label': `from ${from}` }),
      step.notes && el('div', 'note', ...step.notes.flatMap((note, i) => [i > 0 && ' · ', wire(note)]))));
}
