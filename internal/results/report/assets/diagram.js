// The sequence diagram of the packets around a finding.

/**
 * @param {Row} row
 * @param {Evidence} evidence
 * @param {Step[]} steps
 * @returns {HTMLElement}
 */
function diagram(row, evidence, steps) {
  if (steps.length === 0) return el('p', 'muted', 'No packets were kept for this finding.');
  const list = el('ol', 'steps');
  const seen = new Set();
  steps.forEach((step, i) => {
    if (i === 0 || step.conn !== steps[i - 1].conn) {
      const label = i === 0 ? 'Connection' : seen.has(step.conn) ? 'Back on the connection' : 'Reconnect';
      list.append(divider(i === 0 ? 'opening-connection' : 'reconnect', step.client ? `${label} from ${step.client}` : label));
      seen.add(step.conn);
    }
    if (step.skipped) list.append(divider('skipped', `${plural(step.skipped, 'packet')} not kept`));
    list.append(arrow(step, step.time - steps[0].time, roleLabel(step, row)));
  });
  return el('figure', 'diagram',
    el('figcaption', 'actors',
      el('div', '', el('b', '', 'Device'), el('bdi', '', row.device)),
      el('div', '', el('b', '', 'Broker'), el('bdi', '', evidence.broker))),
    list);
}

/**
 * @param {string} className
 * @param {string} text
 */
function divider(className, text) {
  return el('li', `divider ${className}`, el('span', '', text));
}

/**
 * @param {Step} step
 * @param {Row} row
 * @returns {string} the part that the packet plays, in words
 */
function roleLabel(step, row) {
  switch (step.role) {
    case 'original': return 'original';
    case 'lost': return 'ack never arrived';
    case 'offender': return ['resend-new-id', 'duplicate-message'].includes(row.rule) ? 'copy' : 'at fault';
    default: return '';
  }
}

/**
 * @param {Step} step
 * @param {number} elapsed microseconds since the first step
 * @param {string} role
 */
function arrow(step, elapsed, role) {
  const line = el('div', 'arrow');
  line.setAttribute('role', 'img');
  line.setAttribute('aria-label', step.fromBroker ? 'from the broker' : 'from the device');
  const when = el('div', 'when',
    el('span', '', `${elapsed < 0 ? '' : '+'}${(elapsed / SECOND).toFixed(3)} s`),
    step.frame !== undefined && el('span', '', `frame ${step.frame}`));
  when.title = `${timestamp(step.time)} UTC ${step.file ?? ''}`;
  return el('li', `step ${step.fromBroker ? 'from-broker' : 'from-device'} ${step.role ?? ''}`,
    when,
    el('div', 'lane',
      el('div', 'label', el('b', '', step.title), ...(step.tags ?? []).map((tag) => el('span', 'tag', tag)),
        role && el('mark', '', role)),
      line,
      step.note && el('div', 'note', step.note)));
}
